project('bulkhead', 'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu17', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized',
                    'b_pie=true'],
)

cc = meson.get_compiler('c')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DBULKHEAD_VERSION="@0@"'.format(meson.project_version()),
  '-DOPENSSL_API_COMPAT=30000', '-DOPENSSL_NO_DEPRECATED',
  cc.get_supported_arguments(
    '-Wshadow', '-Wconversion', '-Wformat=2', '-Wstrict-prototypes', '-Wmissing-prototypes',
    '-Wundef', '-Wvla', '-Wimplicit-fallthrough',
    # Callbacks take what their library dictates, and tables leave out members that are zero.
    '-Wno-unused-parameter', '-Wno-missing-field-initializers',
    '-fstack-protector-strong', '-fstack-clash-protection',
  ),
  language: 'c',
)
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

libraries = [dependency('threads')]
foreach name : ['jansson', 'libbpf', 'libcrypto', 'libevent', 'libevent_openssl', 'libmnl',
                'libseccomp', 'libssl', 'sqlite3']
  libraries += dependency(name, include_type: 'system')
endforeach
ipsec_mb = cc.find_library('IPSec_MB', has_headers: 'intel-ipsec-mb.h', required: false)

subdir('src')
executable('bulkhead', cli, dependencies: core, install: true)
subdir('tests/unit')
