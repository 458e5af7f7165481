/* For code that shows a checkpoint's checksums, picks its tensors by name, or exports it. */
#ifndef TRAINHOST_PRIVATE_CHECKPOINT_H
#define TRAINHOST_PRIVATE_CHECKPOINT_H

#include <string.h>
#include <trainhost/checkpoint.h>

/* State passes through host memory in pieces of this size. */
enum { PIECE_BYTES = 1 << 20 };

/* Sixteen digits, so that a header keeps its length when the checksums are filled in. */
TH_API th_text th_checksum_text(uint64_t checksum);

/* Of all the metadata but this checksum itself, in any order. It identifies a checkpoint. */
TH_API uint64_t th_metadata_checksum(const th_safetensors *file);

/* Finds the format that writes the request's path, and gives the request that one's dtype if it has
 * none. Refuses a dtype that the format lacks, a path in the download cache, and a request that
 * would overwrite a model that the `params` began from, or the published model in the folder
 * `exported`, which may be null. */
TH_API th_status th_plan_export(const th_host *host, th_export *request, const th_config *params,
                                const char *exported, th_arena *arena,
                                const th_format_table **format, th_error *error);

/* One asset of an open checkpoint, as text in the arena; null if it has none of that name. */
th_status checkpoint_asset(const th_checkpoint *checkpoint, const char *name, th_arena *arena,
                           const char **text, th_error *error);

/* What follows the prefix, or null if the text does not start with it. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

#endif
