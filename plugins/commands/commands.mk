plugin_LTLIBRARIES += plugins/command-backends.la
plugins_command_backends_la_SOURCES = plugins/commands/backends.c
plugins_command_backends_la_LIBADD = $(RUNTIME) $(SDK) $(JANSSON_LIBS)
plugins_command_backends_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-compare.la
plugins_command_compare_la_SOURCES = \
	plugins/commands/compare/compare.c \
	plugins/commands/compare/comparison.c \
	plugins/commands/compare/comparison.h \
	plugins/commands/compare/trial.c \
	plugins/commands/compare/trial.h
plugins_command_compare_la_LIBADD = $(RUNTIME) $(SDK) $(JANSSON_LIBS)
plugins_command_compare_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-export.la
plugins_command_export_la_SOURCES = plugins/commands/export.c
plugins_command_export_la_LIBADD = $(RUNTIME) $(SDK)
plugins_command_export_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-families.la
plugins_command_families_la_SOURCES = plugins/commands/families.c
plugins_command_families_la_LIBADD = $(RUNTIME) $(SDK) $(JANSSON_LIBS)
plugins_command_families_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-generate.la
plugins_command_generate_la_SOURCES = \
	plugins/commands/generate/generate.c \
	plugins/commands/generate/output.c \
	plugins/commands/generate/output.h
plugins_command_generate_la_LIBADD = $(RUNTIME) $(SDK) $(JANSSON_LIBS)
plugins_command_generate_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-help.la
plugins_command_help_la_SOURCES = plugins/commands/help.c
plugins_command_help_la_LIBADD = $(RUNTIME) $(SDK)
plugins_command_help_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-inspect.la
plugins_command_inspect_la_SOURCES = plugins/commands/inspect.c
plugins_command_inspect_la_LIBADD = $(RUNTIME) $(SDK)
plugins_command_inspect_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-ops.la
plugins_command_ops_la_SOURCES = plugins/commands/ops.c
plugins_command_ops_la_LIBADD = $(RUNTIME) $(SDK)
plugins_command_ops_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-predict.la
plugins_command_predict_la_SOURCES = \
	plugins/commands/predict/piped.c \
	plugins/commands/predict/piped.h \
	plugins/commands/predict/predict.c
plugins_command_predict_la_LIBADD = $(RUNTIME) $(SDK)
plugins_command_predict_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-preview.la
plugins_command_preview_la_SOURCES = plugins/commands/preview.c
plugins_command_preview_la_LIBADD = $(RUNTIME) $(SDK)
plugins_command_preview_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-schema.la
plugins_command_schema_la_SOURCES = plugins/commands/schema.c
plugins_command_schema_la_LIBADD = $(RUNTIME) $(SDK) $(JANSSON_LIBS)
plugins_command_schema_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/command-tokenize.la
plugins_command_tokenize_la_SOURCES = plugins/commands/tokenize.c
plugins_command_tokenize_la_LIBADD = $(RUNTIME) $(SDK)
plugins_command_tokenize_la_LDFLAGS = $(PLUGIN_FLAGS)
