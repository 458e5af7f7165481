/* Which files make up the parts of a model. */
#ifndef DOWNLOAD_PARTS_H
#define DOWNLOAD_PARTS_H

#include "repo.h"

/* Brings the TH_PART_ parts into the repo's snapshot. */
th_status parts_get(struct repo *repo, unsigned parts, th_error *error);

#endif
