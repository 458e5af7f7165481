# Tokenizers that a tokenizer.json describes.

plugin_LTLIBRARIES += plugins/tokenizer-pipeline.la
plugins_tokenizer_pipeline_la_SOURCES = \
	plugins/tokenizers/pipeline/added.c \
	plugins/tokenizers/pipeline/added.h \
	plugins/tokenizers/pipeline/bert.c \
	plugins/tokenizers/pipeline/bert.h \
	plugins/tokenizers/pipeline/bpe.h \
	plugins/tokenizers/pipeline/bulk.c \
	plugins/tokenizers/pipeline/bulk.h \
	plugins/tokenizers/pipeline/convert.c \
	plugins/tokenizers/pipeline/convert_bert.c \
	plugins/tokenizers/pipeline/describe.c \
	plugins/tokenizers/pipeline/dialect.c \
	plugins/tokenizers/pipeline/frame.c \
	plugins/tokenizers/pipeline/known.c \
	plugins/tokenizers/pipeline/known.h \
	plugins/tokenizers/pipeline/offsets.c \
	plugins/tokenizers/pipeline/offsets.h \
	plugins/tokenizers/pipeline/pattern.c \
	plugins/tokenizers/pipeline/pattern.h \
	plugins/tokenizers/pipeline/pipeline.c \
	plugins/tokenizers/pipeline/read_bpe.c \
	plugins/tokenizers/pipeline/read_steps.c \
	plugins/tokenizers/pipeline/reader.c \
	plugins/tokenizers/pipeline/reader.h \
	plugins/tokenizers/pipeline/run_bpe.c \
	plugins/tokenizers/pipeline/run_steps.c \
	plugins/tokenizers/pipeline/source.c \
	plugins/tokenizers/pipeline/source.h \
	plugins/tokenizers/pipeline/special.c \
	plugins/tokenizers/pipeline/stages.c \
	plugins/tokenizers/pipeline/stages.h \
	plugins/tokenizers/pipeline/steps.h \
	plugins/tokenizers/pipeline/text.c \
	plugins/tokenizers/pipeline/text.h \
	plugins/tokenizers/pipeline/trace.c \
	plugins/tokenizers/pipeline/unicode.c \
	plugins/tokenizers/pipeline/unicode.h \
	plugins/tokenizers/pipeline/vocabulary.c \
	plugins/tokenizers/pipeline/vocabulary.h \
	plugins/tokenizers/pipeline/wordpiece.c \
	plugins/tokenizers/pipeline/wordpiece.h \
	plugins/tokenizers/pipeline/words.c \
	plugins/tokenizers/pipeline/words.h
plugins_tokenizer_pipeline_la_LIBADD = \
	$(SDK) $(JANSSON_LIBS) $(PCRE2_LIBS) $(UTF8PROC_LIBS) $(XXHASH_LIBS)
plugins_tokenizer_pipeline_la_LDFLAGS = $(PLUGIN_FLAGS)
