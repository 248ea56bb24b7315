#include "agent/clients.h"

#include "agent/cells.h"
#include "agent/monitor.h"
#include "agent/uplink.h"
#include "base/json.h"
#include "base/loop.h"
#include "base/socket.h"

#include <utlist.h>

#define MAX_CLIENTS_PER_USER 512
#define REQUEST_SECONDS 30

struct client {
    struct client *prev, *next;
    struct mailbox *mailbox;
    struct user user;
    struct event *expiry;
    long long question; /* its number while the authority owes an answer, else 0 */
    struct watcher watcher;
};

static struct client *clients;
static long long last_question;

static void client_free(struct client *client)
{
    DL_DELETE(clients, client);
    if (client->watcher.request)
        monitor_remove(&client->watcher);
    json_decref(client->watcher.request);
    loop_cancel(&client->expiry);
    mailbox_close(&client->mailbox);
    user_release(&client->user);
    free(client);
    agent_note_change();
}

static void client_refuse(struct client *client)
{
    mailbox_post(client->mailbox, message_from_error());
    client_free(client);
}

/* Each returns whether the client stays connected. */
static int serve_run(struct client *client, json_t *request)
{
    TRY(cells_create(request, &client->user, mailbox_fd(client->mailbox)));
    return false;
}

static int serve_enter(struct client *client, json_t *request)
{
    OWNED_FD session = cells_enter(request, &client->user);

    TRY(session);
    TRY(message_send_fds(mailbox_fd(client->mailbox), BARE_MESSAGE("session"), &session, 1));
    return false;
}

static int serve_monitor(struct client *client, json_t *request)
{
    loop_cancel(&client->expiry);
    client->watcher = (struct watcher){
        .mailbox = client->mailbox, .uid = client->user.uid, .request = json_incref(request)};
    monitor_add(&client->watcher);
    mailbox_post(client->mailbox, BARE_MESSAGE("watching"));
    return true;
}

static int ask_authority(struct client *client, json_t *request)
{
    TRY(uplink_check());
    client->question = ++last_question;
    uplink_send(MESSAGE(json_text(request, "op"), "s:I, s:o, s:b, s:s, s:b, s:I", "client",
                        client->question, "user", json_printable(user_name(client->user.uid)),
                        "root", client->user.uid == 0, "job", json_text(request, "job"), "all",
                        json_flag(request, "all"), "grace", json_whole(request, "grace")));
    return true;
}

static int serve(struct client *client, json_t *request)
{
    static const struct {
        const char *op;
        int (*serve)(struct client *client, json_t *request);
    } menu[] = {
        {"run", serve_run},          {"enter", serve_enter},      {"monitor", serve_monitor},
        {"job-list", ask_authority}, {"job-show", ask_authority}, {"job-stop", ask_authority},
    };

    if (client->question || client->watcher.request)
        return fail("a connection may make only one request");
    FOR_EACH(item, menu) {
        if (message_is(request, item->op))
            return item->serve(client, request);
    }
    return fail("this agent does not know the request \"%.40s\"", json_text(request, "op"));
}

static void on_message(void *client, struct message *message)
{
    int stays = message ? serve(client, message->body) : false;

    if (stays < 0)
        client_refuse(client);
    else if (!stays)
        client_free(client);
}

static void on_expiry(int fd, short what, void *client)
{
    error_set("the request was not made and answered within %d s", REQUEST_SECONDS);
    client_refuse(client);
}

static int admit(struct client *client)
{
    const struct client *other;
    size_t count = 0;

    TRY(user_of_peer(mailbox_fd(client->mailbox), &client->user));
    DL_FOREACH(clients, other)
        count += other->user.uid == client->user.uid;
    if (count > MAX_CLIENTS_PER_USER)
        return fail("you have more than %d connections to the agent", MAX_CLIENTS_PER_USER);
    client->expiry = loop_after(REQUEST_SECONDS, 0, on_expiry, client);
    return client->expiry ? 0 : -1;
}

static void on_connection(struct evconnlistener *listener, int fd, struct sockaddr *address,
                          int size, void *context)
{
    struct client *client = calloc(1, sizeof(*client));

    if (!client) {
        close(fd);
        return;
    }
    DL_APPEND(clients, client);
    client->mailbox = mailbox_open_to_stranger(fd, on_message, client);
    if (!client->mailbox || admit(client) < 0)
        client_refuse(client);
}

int clients_start(const struct agent *agent)
{
    mode_t mode = agent->options.on_idle ? 0600 : 0666;

    return loop_accept(unix_listen(agent->state, AGENT_SOCKET, mode), on_connection, NULL) ? 0 : -1;
}

void clients_answer(json_t *body)
{
    long long question = json_whole(body, "client");
    struct client *client;

    DL_SEARCH_SCALAR(clients, client, question, question);
    if (client && question) {
        mailbox_post(client->mailbox, json_incref(body));
        client_free(client);
    }
}

void clients_authority_lost(void)
{
    struct client *client;
    struct client *next;

    DL_FOREACH_SAFE(clients, client, next) {
        if (client->question && uplink_check() < 0)
            client_refuse(client);
    }
}

size_t clients_count(void)
{
    const struct client *client;
    size_t count;

    DL_COUNT(clients, client, count);
    return count;
}
