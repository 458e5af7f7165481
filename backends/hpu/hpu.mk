# Without its table, so that a test can reach the compiler.
noinst_LTLIBRARIES += backends/hpu/libhpu.la
backends_hpu_libhpu_la_SOURCES = \
	backends/hpu/batch.c \
	backends/hpu/bundle.c \
	backends/hpu/card.c \
	backends/hpu/card.h \
	backends/hpu/chip.c \
	backends/hpu/chip.h \
	backends/hpu/cluster.c \
	backends/hpu/cluster.h \
	backends/hpu/compile.c \
	backends/hpu/compiler.h \
	backends/hpu/coverage.c \
	backends/hpu/keys.c \
	backends/hpu/memory.c \
	backends/hpu/model.h \
	backends/hpu/place.c \
	backends/hpu/recipe.c \
	backends/hpu/recipe.h \
	backends/hpu/report.c \
	backends/hpu/schedule.c \
	backends/hpu/slice.c \
	backends/hpu/survey.c \
	backends/hpu/verify.c
backends_hpu_libhpu_la_LIBADD = backends/common/sim/libsim.la

plugin_LTLIBRARIES += backends/backend-hpu.la
backends_backend_hpu_la_SOURCES = $(SYNCHRONOUS_SOURCES) backends/hpu/backend.c
backends_backend_hpu_la_LIBADD = backends/hpu/libhpu.la $(SDK)
backends_backend_hpu_la_LDFLAGS = $(PLUGIN_FLAGS) $(OPENMP_CFLAGS)

dist_devices_DATA += backends/hpu/gaudi1.yaml backends/hpu/gaudi2.yaml backends/hpu/gaudi3.yaml
