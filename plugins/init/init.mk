plugin_LTLIBRARIES += plugins/command-init.la
plugins_command_init_la_SOURCES = plugins/init/init.c
plugins_command_init_la_LIBADD = $(SDK)
plugins_command_init_la_LDFLAGS = $(PLUGIN_FLAGS)
