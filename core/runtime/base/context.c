/* Which context each thread works for, and requests to stop. */
#include "context.h"

static _Thread_local struct th_context *current;

struct th_context *context(void)
{
    return current;
}

struct caller context_enter(struct th_context *entered)
{
    struct caller caller = {current, uselocale(entered->shared->locale)};
    current = entered;
    return caller;
}

th_status context_leave(struct caller caller, th_status status)
{
    current = caller.context;
    uselocale(caller.locale);
    return status;
}

int th_stop_signal(const th_host *of)
{
    const struct shared *shared = of->context->shared;
    int own = shared->client.stop_signal ? shared->client.stop_signal(shared->client.data) : 0;
    return own ? own : shared->peer_signal;
}

void th_defer_signals(const th_host *of)
{
    const th_client *client = &of->context->shared->client;
    if (client->defer_signals)
        client->defer_signals(client->data);
}
