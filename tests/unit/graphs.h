/* Seeded graphs, for property tests of passes and compilers. */
#ifndef TESTS_UNIT_GRAPHS_H
#define TESTS_UNIT_GRAPHS_H

#include <trainhost/model.h>
#include <trainhost/passes.h>

/* A step that replaces each weight by its gradient, which nothing may therefore see too early. */
void build_random_graph(th_graph *g, uint32_t seed, bool recomputes);

#endif
