/* The environment variables that Hugging Face's own tools read. */
#ifndef DOWNLOAD_SETTINGS_H
#define DOWNLOAD_SETTINGS_H

#include <trainhost/files.h>

struct settings {
    th_path cache;
    th_path token; /* or "" */
    const char *endpoint;
    const char *authority_file, *authority_folder; /* null for the system's */
    const char *http_proxy;                        /* null leaves it to libcurl */
    double head_timeout, download_timeout;         /* seconds of silence */
    bool offline;
};

th_status settings_read(struct settings *settings, th_error *error);

#endif
