#include "authority/operator.h"

#include "authority/job_queries.h"
#include "authority/nodes.h"
#include "base/json.h"
#include "base/loop.h"
#include "base/mailbox.h"
#include "base/socket.h"

struct connection {
    const struct authority *authority;
    struct mailbox *mailbox;
};

static json_t *answer_about_jobs(const struct authority *authority, const json_t *request)
{
    return job_queries_answer(
        authority, &(struct job_scope){.user = "the operator", .any_owner = true}, request);
}

static json_t *answer(const struct authority *authority, const json_t *request)
{
    static const struct {
        const char *op;
        json_t *(*answer)(const struct authority *authority, const json_t *request);
    } menu[] = {
        {"node-invite", nodes_invite},   {"node-list", nodes_list},
        {"node-remove", nodes_remove},   {"job-list", answer_about_jobs},
        {"job-show", answer_about_jobs}, {"job-stop", answer_about_jobs},
    };

    FOR_EACH(item, menu) {
        if (message_is(request, item->op))
            return item->answer(authority, request);
    }
    error_set("this authority does not know the request \"%.40s\"", json_text(request, "op"));
    return NULL;
}

static void on_request(void *context, struct message *message)
{
    struct connection *connection = context;

    if (message) {
        json_t *reply = answer(connection->authority, message->body);

        mailbox_post(connection->mailbox, reply ? reply : message_from_error());
    }
    mailbox_close(&connection->mailbox);
    free(connection);
}

static void on_connection(struct evconnlistener *listener, int fd, struct sockaddr *address,
                          int size, void *authority)
{
    struct connection *connection = malloc(sizeof(*connection));

    if (!connection) {
        close(fd);
        return;
    }
    connection->authority = authority;
    connection->mailbox = mailbox_open_to_stranger(fd, on_request, connection);
    if (!connection->mailbox)
        free(connection);
}

int operator_listen(const struct authority *authority)
{
    int listener = unix_listen(authority->state, AUTHORITY_SOCKET, 0600);

    return loop_accept(listener, on_connection, (void *)authority) ? 0 : -1;
}
