# What an install has to read.
dist_man_MANS = docs/man/trainhost.1 docs/man/trainhost-add-parquet.1 docs/man/trainhost-conformance.1
guidesdir = $(docdir)/guides
guides_DATA = $(wildcard $(srcdir)/docs/guides/*.md)
referencedir = $(docdir)/reference
reference_DATA = $(wildcard $(srcdir)/docs/reference/*.md)
hardwaredir = $(docdir)/hardware
hardware_DATA = $(wildcard $(srcdir)/docs/hardware/*.md) docs/hardware/wafer.png
internalsdir = $(docdir)/internals
internals_DATA = $(wildcard $(srcdir)/docs/internals/*.md)

examplesdir = $(docdir)/examples
examples_DATA = $(addprefix examples/,bert-phase1.yaml bert-phase2.yaml calendar.jsonl chat.yaml \
	choices.yaml comparisons.jsonl \
	classifier.yaml demo.yaml embeddings.yaml fashion-mnist.yaml gpt2-124m.yaml mrpc.yaml \
	distill.yaml grpo.yaml orders.jsonl preferences.yaml sums.jsonl \
	reranker.yaml shakespeare.yaml sizing.yaml squad.yaml tagger.yaml)

completionsdir = $(datadir)/bash-completion/completions
EXTRA_DIST += core/cli/completion.bash debian
# Once installed, the manual's index lies beside the changelog, so their links change.
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(docdir)'
	sed 's,](\.\./,](,g' $(srcdir)/docs/README.md >'$(DESTDIR)$(docdir)/README.md'
	sed 's,](docs/,](,g' $(srcdir)/CHANGELOG.md >'$(DESTDIR)$(docdir)/CHANGELOG.md'
	$(MKDIR_P) '$(DESTDIR)$(completionsdir)'
	$(INSTALL_DATA) $(srcdir)/core/cli/completion.bash '$(DESTDIR)$(completionsdir)/trainhost'
uninstall-local:
	rm -f '$(DESTDIR)$(completionsdir)/trainhost' '$(DESTDIR)$(docdir)/README.md' \
		'$(DESTDIR)$(docdir)/CHANGELOG.md'
