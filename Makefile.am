# One fragment for each folder adds to these.
bin_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
plugin_LTLIBRARIES =
EXTRA_DIST = .clang-format .clang-tidy CHANGELOG.md LICENSE bench docs examples pyproject.toml scripts

# A plugin's file is named KIND-NAME.so.
plugindir = $(libdir)/trainhost

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/sdk/include -I$(top_srcdir)/core/include \
	$(YAML_CFLAGS) $(JANSSON_CFLAGS) $(XXHASH_CFLAGS) $(ZLIB_CFLAGS) $(ZSTD_CFLAGS) $(ICU_CFLAGS) \
	$(UTF8PROC_CFLAGS) $(PCRE2_CFLAGS) $(CURL_CFLAGS) $(NETTLE_CFLAGS) $(OPENBLAS_CFLAGS) $(CMOCKA_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -ftree-vectorize $(WARNING_CFLAGS)
SDK = sdk/libtrainhost.la
RUNTIME = core/libtrainhost-runtime.la
PLUGIN_FLAGS = -module -avoid-version -shared
PROGRAM_FLAGS = -Wl,-rpath,'$$ORIGIN/$(BIN_TO_LIB)'

include sdk/sdk.mk
include sdk/topology/topology.mk
include core/core.mk
include plugins/comm/comm.mk
include plugins/commands/commands.mk
include plugins/data/containers/containers.mk
include plugins/data/data.mk
include plugins/dialects/dialects.mk
include plugins/formats/gguf/gguf.mk
include plugins/hub/hub.mk
include plugins/init/init.mk
include plugins/launch/launch.mk
include plugins/models/models.mk
include plugins/objectives/objectives.mk
include plugins/rendezvous/rendezvous.mk
include plugins/reporters/reporters.mk
include plugins/templates/templates.mk
include plugins/tokenizers/tokenizers.mk
include backends/common/common.mk
include backends/cpu/cpu.mk
include backends/cuda/cuda.mk
include backends/hpu/hpu.mk
include backends/wse/wse.mk
include docs/docs.mk
include tests/conformance/conformance.mk
include tests/tests.mk
include tests/standin/standin.mk

# Installing a plugin links it again, against the installed library.
install_plugins = install-pluginLTLIBRARIES
$(install_plugins): install-libLTLIBRARIES
