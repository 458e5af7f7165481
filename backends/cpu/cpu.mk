# Without its kernels, so that a test can give it others.
noinst_LTLIBRARIES += backends/cpu/libcpu.la
backends_cpu_libcpu_la_SOURCES = \
	backends/cpu/backend.c \
	backends/cpu/fuse.c \
	backends/cpu/fuse.h \
	backends/cpu/picture.c \
	backends/cpu/picture.h
backends_cpu_libcpu_la_LIBADD = backends/nodes/libnodes.la

plugin_LTLIBRARIES += backends/backend-cpu.la
backends_backend_cpu_la_SOURCES =
backends_backend_cpu_la_LIBADD = backends/cpu/libcpu.la backends/kernels/libdispatch.la $(SDK)
backends_backend_cpu_la_LDFLAGS = $(PLUGIN_FLAGS) $(OPENMP_CFLAGS)
