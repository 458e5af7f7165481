/* Turning a signal into a request to stop. */
#include "cli.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

static atomic_bool deferring;
static atomic_int received;
static atomic_long received_at;

static long whole_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

/* Ctrl-C again gives up on saving. Not at once, though: some launchers send a signal twice. */
static void on_signal(int number)
{
    if (!deferring || (number == SIGINT && received && whole_seconds() > received_at + 1))
        _exit(128 + number);
    if (!received) {
        received_at = whole_seconds();
        received = number;
    }
}

void signals_install(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* under nohup it stays ignored */
        sigaction(SIGHUP, &action, NULL);
    /* A file over the size limit should be a failed write, with a message. */
    signal(SIGXFSZ, SIG_IGN);
}

void signals_defer(void *unused)
{
    (void)unused;
    deferring = true;
    signal(SIGPIPE, SIG_IGN); /* a reader of the log that goes away must not end the run */
}

int signals_received(void *unused)
{
    (void)unused;
    return received;
}
