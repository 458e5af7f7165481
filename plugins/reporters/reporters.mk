# What writes a run's metrics, progress, performance figures, TensorBoard events and report.

EXPERT_LOAD_SOURCES = plugins/reporters/expert_load.c plugins/reporters/expert_load.h

plugin_LTLIBRARIES += plugins/reporter-metrics.la
plugins_reporter_metrics_la_SOURCES = $(EXPERT_LOAD_SOURCES) plugins/reporters/metrics.c
plugins_reporter_metrics_la_LIBADD = $(SDK)
plugins_reporter_metrics_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/reporter-performance.la
plugins_reporter_performance_la_SOURCES = plugins/reporters/performance.c
plugins_reporter_performance_la_LIBADD = $(SDK) $(JANSSON_LIBS)
plugins_reporter_performance_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/reporter-profile.la
plugins_reporter_profile_la_SOURCES = plugins/reporters/profile.c
plugins_reporter_profile_la_LIBADD = $(SDK)
plugins_reporter_profile_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/reporter-progress.la
plugins_reporter_progress_la_SOURCES = plugins/reporters/progress.c
plugins_reporter_progress_la_LIBADD = $(SDK)
plugins_reporter_progress_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/reporter-tensorboard.la
plugins_reporter_tensorboard_la_SOURCES = \
	$(EXPERT_LOAD_SOURCES) \
	plugins/reporters/tensorboard/events.c \
	plugins/reporters/tensorboard/events.h \
	plugins/reporters/tensorboard/tensorboard.c
plugins_reporter_tensorboard_la_LIBADD = $(SDK)
plugins_reporter_tensorboard_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/reporter-html.la
plugins_reporter_html_la_SOURCES = \
	$(EXPERT_LOAD_SOURCES) \
	plugins/reporters/html/chart.c \
	plugins/reporters/html/chart.h \
	plugins/reporters/html/history.c \
	plugins/reporters/html/history.h \
	plugins/reporters/html/html.c \
	plugins/reporters/html/load_map.c \
	plugins/reporters/html/load_map.h \
	plugins/reporters/html/tables.c \
	plugins/reporters/html/tables.h
plugins_reporter_html_la_LIBADD = $(SDK) $(JANSSON_LIBS)
plugins_reporter_html_la_LDFLAGS = $(PLUGIN_FLAGS)
