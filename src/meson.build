clang = find_program('clang')
bpftool = find_program('bpftool', '/usr/sbin/bpftool')
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()

skeletons = []
foreach folder, name : {'cell': 'filter', 'link': 'gate_guard'}
  compiled = custom_target(
    input: folder / name + '.bpf.c',
    output: name + '.bpf.o',
    depfile: name + '.bpf.d',
    command: [clang, '-target', 'bpf', '-mcpu=v3', '-O2', '-g', '-Wall', '-Wshadow', '-Werror',
              '-I', meson.current_source_dir(), '-idirafter', '/usr/include' / multiarch,
              '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
  # Linking drops the DWARF and keeps the BTF.
  linked = custom_target(input: compiled, output: name + '.linked.o',
                         command: [bpftool, 'gen', 'object', '@OUTPUT@', '@INPUT@'])
  skeletons += custom_target(input: linked, output: name + '.skel.h', capture: true,
                             command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', name + '_bpf'])
endforeach

sources = files(
  'base/address.c', 'base/channel.c', 'base/ebpf.c', 'base/error.c', 'base/file.c', 'base/json.c',
  'base/log.c', 'base/loop.c', 'base/mailbox.c', 'base/message.c', 'base/privilege.c',
  'base/process.c', 'base/socket.c', 'base/socket_owner.c', 'base/text.c',
  'identity/issuer.c', 'identity/spiffe.c', 'identity/tls.c', 'identity/token.c',
  'identity/x509.c',
  'cell/cgroup.c', 'cell/discarded.c', 'cell/etc_files.c', 'cell/filter.c', 'cell/flow.c',
  'cell/init.c', 'cell/job_request.c', 'cell/keeper.c', 'cell/launch.c', 'cell/layers.c',
  'cell/members.c', 'cell/session.c', 'cell/syscalls.c', 'cell/unix_sockets.c', 'cell/user.c',
  'cell/view.c',
  'link/aead.c', 'link/aead_evp.c', 'link/buffers.c', 'link/gate.c', 'link/gate_guard.c', 'link/handshake.c',
  'link/inbound.c', 'link/link.c', 'link/opening.c', 'link/outbound.c', 'link/record.c',
  'link/server_name.c', 'link/stream.c', 'link/workers.c',
  'agent/agent.c', 'agent/cells.c', 'agent/clients.c', 'agent/host.c', 'agent/membership.c',
  'agent/monitor.c', 'agent/run_request.c', 'agent/uplink.c', 'agent/warden.c',
  'authority/authority.c', 'authority/gathering.c', 'authority/job_queries.c', 'authority/jobs.c',
  'authority/nodes.c', 'authority/operator.c', 'authority/peers.c', 'authority/store.c',
)
if ipsec_mb.found()
  sources += files('link/aead_ipsec_mb.c')
  libraries += declare_dependency(dependencies: ipsec_mb, compile_args: '-DHAVE_IPSEC_MB')
endif

# The skeletons are bpftool's code, and not held to our warnings. The path must be relative to the
# build folder, or ninja does not see that it names its own output.
generated = ['-isystem', 'src']

core = declare_dependency(
  link_with: static_library('bulkhead', sources, skeletons, c_args: generated,
                            dependencies: libraries),
  include_directories: '.',
  dependencies: libraries,
)

cli = files(
  'cli/attach.c', 'cli/command.c', 'cli/daemons.c', 'cli/embedded.c', 'cli/exec.c',
  'cli/forward.c', 'cli/job.c', 'cli/main.c', 'cli/monitor.c', 'cli/node.c', 'cli/relay.c',
  'cli/run.c', 'cli/services.c', 'cli/streams.c', 'cli/table.c', 'cli/terminal.c',
)
