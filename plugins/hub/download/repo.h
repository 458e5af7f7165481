/* A revision of a model, and its files one by one. */
#ifndef DOWNLOAD_REPO_H
#define DOWNLOAD_REPO_H

#include "cache.h"
#include "http.h"

/* UNKNOWN only when the cache alone is asked. */
enum presence { UNKNOWN, ABSENT, PRESENT };

struct repo {
    struct client *client;
    th_arena *arena;
    const char *address, *model, *revision;
    struct cache cache;
    bool pinned;     /* cache.commit is settled for this process */
    bool moved;      /* and the revision has since come to name another */
    bool cache_only; /* ask the hub nothing */
    bool hurried;    /* the cache would do, so a failed question is not repeated */
    struct known_file *known;
};

/* `address` is hf://[owner/]name[@revision]. Starts at the commit that is cached, if any. */
th_status repo_open(struct repo *repo, struct client *client, th_arena *arena, const char *address,
                    th_error *error);

/* Brings a file into the snapshot. TH_UNAVAILABLE means that the hub is out of reach or refuses. */
th_status repo_get(struct repo *repo, const char *file, enum presence *presence, th_error *error);
/* The same, but downloads nothing. */
th_status repo_has(struct repo *repo, const char *file, enum presence *presence, th_error *error);

th_status repo_fail_not_found(const struct repo *repo, th_error *error);

#endif
