# The compiler is a library of its own, for the unit tests.
noinst_LTLIBRARIES += backends/wse/libwse.la
backends_wse_libwse_la_SOURCES = \
	backends/wse/compiler.c \
	backends/wse/compiler.h \
	backends/wse/floorplan.c \
	backends/wse/floorplan.h \
	backends/wse/flow.c \
	backends/wse/flow.h \
	backends/wse/kernels.c \
	backends/wse/keys.c \
	backends/wse/layout.c \
	backends/wse/machine.c \
	backends/wse/machine.h \
	backends/wse/pipeline.c \
	backends/wse/plan.h \
	backends/wse/schedule.c \
	backends/wse/schedule.h \
	backends/wse/streaming.c \
	backends/wse/wafer.c \
	backends/wse/wafer.h
backends_wse_libwse_la_LIBADD = backends/common/sim/libsim.la

plugin_LTLIBRARIES += backends/backend-wse.la
backends_backend_wse_la_SOURCES = \
	$(SYNCHRONOUS_SOURCES) \
	backends/wse/backend.c \
	backends/wse/explain.c \
	backends/wse/picture.c \
	backends/wse/report.c \
	backends/wse/report.h
backends_backend_wse_la_LIBADD = backends/wse/libwse.la $(SDK)
backends_backend_wse_la_LDFLAGS = $(PLUGIN_FLAGS) $(OPENMP_CFLAGS)

dist_devices_DATA += backends/wse/cs1.yaml backends/wse/cs2.yaml backends/wse/cs3.yaml
