# No backend, but what those that compute on the host share. Each layer uses only the one before:
#   kernels/  the processor's kernels, which run on any slice of memory and know no graph
#   nodes/    runs a node with them, for cpu, hpu and wse
#   sim/      descriptions, the clock and the compile cache, for hpu and wse
include backends/common/kernels/kernels.mk
include backends/common/nodes/nodes.mk
include backends/common/sim/sim.mk

noinst_LTLIBRARIES += backends/common/libdrawing.la
backends_common_libdrawing_la_SOURCES = backends/common/drawing.c backends/common/drawing.h

# They call into a backend's table, so they go among its sources.
SYNCHRONOUS_SOURCES = backends/common/synchronous.c backends/common/synchronous.h
