noinst_LTLIBRARIES += backends/nodes/libnodes.la
backends_nodes_libnodes_la_SOURCES = \
	backends/nodes/arithmetic.c \
	backends/nodes/arithmetic.h \
	backends/nodes/attention.c \
	backends/nodes/elementwise.c \
	backends/nodes/index.c \
	backends/nodes/nodes.c \
	backends/nodes/nodes.h \
	backends/nodes/output.c \
	backends/nodes/products.c \
	backends/nodes/reduce.c \
	backends/nodes/streaming.c
backends_nodes_libnodes_la_LIBADD = backends/kernels/libthreaded.la
