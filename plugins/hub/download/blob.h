/* One version of a file: its name in the cache, its download and its check. */
#ifndef DOWNLOAD_BLOB_H
#define DOWNLOAD_BLOB_H

#include "cache.h"
#include "http.h"

struct blob {
    const char *file;
    th_path label; /* hf://owner/name/file */
    th_path path;  /* below the endpoint */
    struct answer about;
    th_text rejected; /* the hash of the last download that failed its check */
};

th_text sha1_of_text(const char *text);

/* The etag if that is a hash of the content, or else a hash of all that tells versions apart. */
th_text blob_name(const struct blob *blob);

/* Call with the blob's lock held. TH_DAMAGED is worth a second call. */
th_status blob_download(struct client *client, const struct cache *cache, struct blob *blob,
                        th_error *error);

#endif
