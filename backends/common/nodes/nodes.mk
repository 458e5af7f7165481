noinst_LTLIBRARIES += backends/common/nodes/libnodes.la
backends_common_nodes_libnodes_la_SOURCES = \
	backends/common/nodes/arithmetic.c \
	backends/common/nodes/arithmetic.h \
	backends/common/nodes/attention.c \
	backends/common/nodes/elementwise.c \
	backends/common/nodes/experts.c \
	backends/common/nodes/index.c \
	backends/common/nodes/linear_attention.c \
	backends/common/nodes/matmul.c \
	backends/common/nodes/nodes.c \
	backends/common/nodes/nodes.h \
	backends/common/nodes/output.c \
	backends/common/nodes/precision.c \
	backends/common/nodes/reduce.c \
	backends/common/nodes/streaming.c
backends_common_nodes_libnodes_la_LIBADD = backends/common/kernels/libthreaded.la
