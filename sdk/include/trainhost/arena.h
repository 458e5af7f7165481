/* Many small allocations, freed in one call. An arena belongs to one thread at a time. */
#ifndef TRAINHOST_ARENA_H
#define TRAINHOST_ARENA_H

#include <trainhost/base.h>

/* Starts zeroed. */
typedef struct th_arena {
    struct th_arena_block *blocks;
    bool failed; /* an allocation has failed; lets a caller check once, at the end */
    TH_RESERVED(2);
} th_arena;

/* Zeroed and aligned for any type, or null. */
TH_API void *th_arena_alloc(th_arena *arena, size_t bytes);

TH_API void *th_arena_copy(th_arena *arena, const void *data, size_t bytes); /* or null */

/* Gives "" if memory has run out. */
TH_API const char *th_arena_printf(th_arena *arena, const char *format, ...) TH_PRINTF(2, 3);

/* Makes room for item number `count` of an array that only this call has ever sized. Returns the
 * array, which may have moved, or null. */
TH_API void *th_arena_grow(th_arena *arena, void *items, int count, size_t item_bytes);

TH_API void th_arena_free(th_arena *arena);

#endif
