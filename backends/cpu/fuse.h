/* Folding a node into the product before it, so that its work is done while the product's result is
 * still in cache. This looks at ops and buffers alone, and knows no model. */
#ifndef BACKENDS_CPU_FUSE_H
#define BACKENDS_CPU_FUSE_H

#include <trainhost/program.h>

/* The program with fewer nodes, in the arena; or null if memory has run out. */
const th_program *fuse_program(th_arena *arena, const th_program *program);

/* For a profile: "linear+add", or null for a node that is not fused. */
const char *fused_name(const th_node *node);

#endif
