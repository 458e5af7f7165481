/* Each thread takes the next job until none is left or one has failed. */
#include "parallel.h"

#include <pthread.h>
#include <trainhost/system.h>

enum { MAX_THREADS = 64 };

struct jobs {
    const th_host *host;
    parallel_job *job;
    void *context;
    pthread_mutex_t lock; /* guards the rest */
    int64_t next, end;    /* a failure lowers `end` to its own index */
    th_error problem;
};

static void work(struct jobs *jobs)
{
    th_error problem = {0};
    pthread_mutex_lock(&jobs->lock);
    while (jobs->next < jobs->end) {
        int64_t index = jobs->next++;
        pthread_mutex_unlock(&jobs->lock);
        th_status status = jobs->job(jobs->context, index, &problem);
        pthread_mutex_lock(&jobs->lock);
        if (status != TH_OK && index < jobs->end) {
            jobs->end = index;
            jobs->problem = problem;
        }
    }
    pthread_mutex_unlock(&jobs->lock);
}

static void *work_on_new_thread(void *context)
{
    struct jobs *jobs = context;
    jobs->host->adopt_thread(jobs->host);
    work(jobs);
    return NULL;
}

th_status run_in_parallel(const th_host *host, int64_t count, parallel_job *job, void *context,
                          th_error *error)
{
    struct jobs jobs = {host, job, context, PTHREAD_MUTEX_INITIALIZER, .end = count};
    pthread_t helpers[MAX_THREADS];
    int64_t wanted = th_min(th_min(th_usable_threads(), MAX_THREADS), count), started = 0;
    while (started + 1 < wanted &&
           pthread_create(&helpers[started], NULL, work_on_new_thread, &jobs) == 0)
        started++;
    work(&jobs);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    return jobs.end < count ? th_fail(error, jobs.problem.status, "%s", jobs.problem.message)
                            : TH_OK;
}
