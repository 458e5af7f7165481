/* What files.c offers the rest of the library. */
#ifndef SDK_SUPPORT_DRAFT_H
#define SDK_SUPPORT_DRAFT_H

#include <trainhost/files.h>

/* As th_draft_open, but the file is this user's, and no one else can have opened it. */
th_status draft_open_private(th_draft *draft, const char *path, th_error *error);
/* Where a draft is until its commit. */
th_path draft_temporary_path(const th_draft *draft);
/* A rename survives a power cut only once its folder is synced. False, with errno, on failure. */
bool sync_folder_of(th_path path);

#endif
