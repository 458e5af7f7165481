/* SIGINT, SIGTERM and SIGHUP. */
#ifndef CORE_STOP_H
#define CORE_STOP_H

/* Until stop_defer, a signal ends the program at once: there is nothing yet to save. */
void stop_install(void);
void stop_defer(void);

/* The first deferred signal, or 0. */
int stop_signal(void);

#endif
