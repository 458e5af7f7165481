# Without its kernels, so that a test can give it others.
noinst_LTLIBRARIES += backends/cpu/libcpu.la
backends_cpu_libcpu_la_SOURCES = \
	backends/cpu/arithmetic.c \
	backends/cpu/arithmetic.h \
	backends/cpu/attention.c \
	backends/cpu/backend.c \
	backends/cpu/elementwise.c \
	backends/cpu/fuse.c \
	backends/cpu/fuse.h \
	backends/cpu/index.c \
	backends/cpu/ops.h \
	backends/cpu/output.c \
	backends/cpu/picture.c \
	backends/cpu/picture.h \
	backends/cpu/products.c \
	backends/cpu/reduce.c \
	backends/cpu/streaming.c
backends_cpu_libcpu_la_LIBADD = backends/kernels/libthreaded.la

plugin_LTLIBRARIES += backends/backend-cpu.la
backends_backend_cpu_la_SOURCES =
backends_backend_cpu_la_LIBADD = backends/cpu/libcpu.la backends/kernels/libdispatch.la $(SDK)
backends_backend_cpu_la_LDFLAGS = $(PLUGIN_FLAGS) $(OPENMP_CFLAGS)
