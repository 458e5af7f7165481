# The conformance kit. It is installed, so that a backend built elsewhere can be checked.
bin_PROGRAMS += trainhost-conformance
trainhost_conformance_SOURCES = \
	tests/conformance/attention.c \
	tests/conformance/bench.c \
	tests/conformance/check.c \
	tests/conformance/child.c \
	tests/conformance/composites.c \
	tests/conformance/elementwise.c \
	tests/conformance/expect.c \
	tests/conformance/experts.c \
	tests/conformance/judge.c \
	tests/conformance/kit.h \
	tests/conformance/linear_attention.c \
	tests/conformance/loss.c \
	tests/conformance/main.c \
	tests/conformance/ops.h \
	tests/conformance/options.c \
	tests/conformance/primitives.c \
	tests/conformance/slices.c \
	tests/conformance/slots.c \
	tests/conformance/stage.c \
	tests/conformance/stage.h \
	tests/conformance/state.c \
	tests/conformance/training.c \
	tests/conformance/trial.c \
	tests/conformance/trial.h
trainhost_conformance_LDADD = core/libloader.la $(SDK)
trainhost_conformance_LDFLAGS = $(PROGRAM_FLAGS)
