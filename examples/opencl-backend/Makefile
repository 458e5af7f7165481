# Builds against an installed trainhost. Set PKG_CONFIG_PATH if pkg-config cannot find it.
CFLAGS ?= -O2 -g -Wall -Wextra -Wno-missing-field-initializers
PLUGINDIR = $(shell pkg-config --variable=plugindir trainhost)
SOURCES = backend.c build.c devices.c launch.c memory.c nodes.c steps.c embedded.c

backend-opencl.so: $(SOURCES) launch.h opencl.h
	pkg-config --print-errors --exists trainhost OpenCL
	$(CC) -std=c11 -shared -fPIC -fvisibility=hidden $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) \
	    -o $@ $(SOURCES) $(shell pkg-config --cflags --libs trainhost OpenCL)

embedded.c: kernels.cl
	{ echo 'const char kernel_source[] = {'; od -An -v -td1 $< | sed 's/[0-9][0-9]*/&,/g'; \
	  echo '0};'; } >$@

install: backend-opencl.so
	install -D -m 644 $< "$(DESTDIR)$(PLUGINDIR)/$<"

clean:
	rm -f backend-opencl.so embedded.c

.PHONY: install clean
.DELETE_ON_ERROR:
