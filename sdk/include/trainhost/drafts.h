/* Several files that replace their predecessors together, or not at all. */
#ifndef TRAINHOST_DRAFTS_H
#define TRAINHOST_DRAFTS_H

#include <trainhost/files.h>

/* Starts zeroed. Until the commit, no file has a name and no folder is made, so a process that is
 * killed leaves nothing. On a file system without unnamed files, such as NFS, they are PATH.tmp. */
typedef struct th_drafts {
    struct th_drafted_file *first;
    TH_RESERVED(4);
} th_drafts;

/* The set owns the stream, which can seek. The commit reports any write that failed. */
TH_API th_status th_drafts_add(th_drafts *drafts, const char *path, FILE **stream, th_error *error);
/* Has the commit remove this file, if it exists and the set has none to put there. */
TH_API th_status th_drafts_remove(th_drafts *drafts, const char *path, th_error *error);

/* Both calls empty the set. A commit that fails puts the earlier files back. */
TH_API th_status th_drafts_commit(th_drafts *drafts, th_error *error);
TH_API void th_drafts_discard(th_drafts *drafts);

#endif
