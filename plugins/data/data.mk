# What the processors share.
noinst_LTLIBRARIES += plugins/libdata.la
plugins_libdata_la_SOURCES = \
	plugins/data/common/cache.c \
	plugins/data/common/cache.h \
	plugins/data/common/choice_columns.h \
	plugins/data/common/content.c \
	plugins/data/common/content.h \
	plugins/data/common/convert.c \
	plugins/data/common/convert.h \
	plugins/data/common/cut.c \
	plugins/data/common/cut.h \
	plugins/data/common/delimited.c \
	plugins/data/common/delimited.h \
	plugins/data/common/files.c \
	plugins/data/common/files.h \
	plugins/data/common/groups.c \
	plugins/data/common/groups.h \
	plugins/data/common/headless.c \
	plugins/data/common/headless.h \
	plugins/data/common/keys.h \
	plugins/data/common/label_file.c \
	plugins/data/common/label_file.h \
	plugins/data/common/layouts.c \
	plugins/data/common/layouts.h \
	plugins/data/common/language.c \
	plugins/data/common/language.h \
	plugins/data/common/lines.c \
	plugins/data/common/lines.h \
	plugins/data/common/lost.c \
	plugins/data/common/lost.h \
	plugins/data/common/mapping.c \
	plugins/data/common/mapping.h \
	plugins/data/common/names.c \
	plugins/data/common/names.h \
	plugins/data/common/objects.c \
	plugins/data/common/objects.h \
	plugins/data/common/pair_columns.h \
	plugins/data/common/pairs.c \
	plugins/data/common/pairs.h \
	plugins/data/common/parallel.c \
	plugins/data/common/parallel.h \
	plugins/data/common/prose.h \
	plugins/data/common/ranking.c \
	plugins/data/common/ranking.h \
	plugins/data/common/reader.c \
	plugins/data/common/reader.h \
	plugins/data/common/reranking.c \
	plugins/data/common/reranking.h \
	plugins/data/common/rows.c \
	plugins/data/common/rows.h \
	plugins/data/common/selection.c \
	plugins/data/common/selection.h \
	plugins/data/common/sheet.c \
	plugins/data/common/sheet.h \
	plugins/data/common/spool.c \
	plugins/data/common/spool.h \
	plugins/data/common/stream.c \
	plugins/data/common/stream.h \
	plugins/data/common/tagged.h \
	plugins/data/common/tally.h \
	plugins/data/common/texts.c \
	plugins/data/common/texts.h \
	plugins/data/common/unpack.c \
	plugins/data/common/unpack.h \
	plugins/data/common/values.c \
	plugins/data/common/values.h \
	plugins/data/common/vocabulary.h \
	plugins/data/common/walk.c \
	plugins/data/common/walk.h \
	plugins/data/common/windows.c \
	plugins/data/common/windows.h \
	plugins/data/common/wrapped.c \
	plugins/data/common/wrapped.h
plugins_libdata_la_LIBADD = $(JANSSON_LIBS) $(XXHASH_LIBS) $(ZLIB_LIBS) $(ZSTD_LIBS) $(UTF8PROC_LIBS) \
	$(ICU_LIBS)

plugin_LTLIBRARIES += plugins/data-text.la
plugins_data_text_la_SOURCES = \
	plugins/data/text/kinds.c \
	plugins/data/text/kinds.h \
	plugins/data/text/masked.c \
	plugins/data/text/masked.h \
	plugins/data/text/text.c
plugins_data_text_la_LIBADD = plugins/libdata.la $(SDK)
plugins_data_text_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-tokens.la
plugins_data_tokens_la_SOURCES = plugins/data/tokens.c
plugins_data_tokens_la_LIBADD = plugins/libdata.la $(SDK)
plugins_data_tokens_la_LDFLAGS = $(PLUGIN_FLAGS)

# Reading rows as conversations.
noinst_LTLIBRARIES += plugins/libchat.la
plugins_libchat_la_SOURCES = \
	plugins/data/chat/dialog.c \
	plugins/data/chat/dialog.h \
	plugins/data/chat/encode.c \
	plugins/data/chat/format.c \
	plugins/data/chat/format.h \
	plugins/data/chat/json.c \
	plugins/data/chat/message.c \
	plugins/data/chat/records.c \
	plugins/data/chat/records.h \
	plugins/data/chat/row.h \
	plugins/data/chat/tools.c
plugins_libchat_la_LIBADD = plugins/libdata.la

plugin_LTLIBRARIES += plugins/data-chat.la
plugins_data_chat_la_SOURCES = \
	plugins/data/chat/chat.c \
	plugins/data/chat/first_release.c \
	plugins/data/chat/first_release.h \
	plugins/data/chat/row.c \
	plugins/data/chat/survey.c \
	plugins/data/chat/survey.h
plugins_data_chat_la_LIBADD = plugins/libchat.la $(SDK)
plugins_data_chat_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-preference.la
plugins_data_preference_la_SOURCES = \
	plugins/data/preference/processor.c \
	plugins/data/preference/row.c \
	plugins/data/preference/row.h \
	plugins/data/preference/survey.c \
	plugins/data/preference/survey.h \
	plugins/data/preference/transcript.c \
	plugins/data/preference/transcript.h
plugins_data_preference_la_LIBADD = plugins/libchat.la $(SDK)
plugins_data_preference_la_LDFLAGS = $(PLUGIN_FLAGS)

# The objective grpo has this too.
noinst_LTLIBRARIES += plugins/libanswers.la
plugins_libanswers_la_SOURCES = \
	plugins/answers/answers.c \
	plugins/answers/answers.h
plugins_libanswers_la_LIBADD = $(JANSSON_LIBS) -lm

plugin_LTLIBRARIES += plugins/data-prompts.la
plugins_data_prompts_la_SOURCES = \
	plugins/data/prompts/dataset.h \
	plugins/data/prompts/processor.c \
	plugins/data/prompts/read.c \
	plugins/data/prompts/results.c
plugins_data_prompts_la_LIBADD = plugins/libanswers.la plugins/libchat.la $(SDK)
plugins_data_prompts_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-embedding.la
plugins_data_embedding_la_SOURCES = \
	plugins/data/embedding/dataset.h \
	plugins/data/embedding/metrics.c \
	plugins/data/embedding/output.c \
	plugins/data/embedding/processor.c \
	plugins/data/embedding/read.c \
	plugins/data/embedding/samples.c
plugins_data_embedding_la_LIBADD = plugins/libdata.la $(SDK)
plugins_data_embedding_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-multiplechoice.la
plugins_data_multiplechoice_la_SOURCES = \
	plugins/data/choices/dataset.h \
	plugins/data/choices/hellaswag.c \
	plugins/data/choices/labels.c \
	plugins/data/choices/processor.c \
	plugins/data/choices/read.c \
	plugins/data/choices/results.c \
	plugins/data/choices/samples.c
plugins_data_multiplechoice_la_LIBADD = plugins/libdata.la $(SDK)
plugins_data_multiplechoice_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-mnist.la
plugins_data_mnist_la_SOURCES = plugins/data/mnist.c
plugins_data_mnist_la_LIBADD = plugins/libdata.la $(SDK)
plugins_data_mnist_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-synthetic.la
plugins_data_synthetic_la_SOURCES = plugins/data/synthetic.c
plugins_data_synthetic_la_LIBADD = $(SDK)
plugins_data_synthetic_la_LDFLAGS = $(PLUGIN_FLAGS)

noinst_LTLIBRARIES += plugins/libtable.la
plugins_libtable_la_SOURCES = \
	plugins/data/table/cells.c \
	plugins/data/table/cells.h \
	plugins/data/table/classes.c \
	plugins/data/table/columns.c \
	plugins/data/table/columns.h \
	plugins/data/table/dataset.c \
	plugins/data/table/dataset.h \
	plugins/data/table/figure.c \
	plugins/data/table/glue.c \
	plugins/data/table/glue.h \
	plugins/data/table/naming.c \
	plugins/data/table/naming.h \
	plugins/data/table/read.c \
	plugins/data/table/results.c \
	plugins/data/table/results.h \
	plugins/data/table/samples.c \
	plugins/data/table/sieve.c \
	plugins/data/table/sieve.h \
	plugins/data/table/survey.c \
	plugins/data/table/survey.h \
	plugins/data/table/table.c \
	plugins/data/table/table.h \
	plugins/data/table/targets.c \
	plugins/data/table/targets.h \
	plugins/data/table/totals.c \
	plugins/data/table/totals.h

plugin_LTLIBRARIES += plugins/data-table.la
plugins_data_table_la_SOURCES = \
	plugins/data/table/processor.c
plugins_data_table_la_LIBADD = plugins/libtable.la plugins/libdata.la $(SDK)
plugins_data_table_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-rerank.la
plugins_data_rerank_la_SOURCES = \
	plugins/data/table/rerank/processor.c \
	plugins/data/table/rerank/queries.c \
	plugins/data/table/rerank/queries.h
plugins_data_rerank_la_LIBADD = plugins/libtable.la plugins/libdata.la $(SDK)
plugins_data_rerank_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-squad.la
plugins_data_squad_la_SOURCES = \
	plugins/data/squad/answers.c \
	plugins/data/squad/corpus.c \
	plugins/data/squad/corpus.h \
	plugins/data/squad/scorer.c \
	plugins/data/squad/scorer.h \
	plugins/data/squad/squad.c \
	plugins/data/squad/squad.h
plugins_data_squad_la_LIBADD = plugins/libdata.la $(SDK)
plugins_data_squad_la_LDFLAGS = $(PLUGIN_FLAGS)

# The Model Zoo's CSV files for BERT.
noinst_LTLIBRARIES += plugins/libbertcsv.la
plugins_libbertcsv_la_SOURCES = \
	plugins/data/bert_csv/cells.c \
	plugins/data/bert_csv/cells.h \
	plugins/data/bert_csv/file.c \
	plugins/data/bert_csv/file.h \
	plugins/data/bert_csv/index.c \
	plugins/data/bert_csv/line.c \
	plugins/data/bert_csv/line.h \
	plugins/data/bert_csv/meta.c \
	plugins/data/bert_csv/meta.h \
	plugins/data/bert_csv/pieces.c \
	plugins/data/bert_csv/pieces.h \
	plugins/data/bert_csv/rows.c \
	plugins/data/bert_csv/rows.h
plugins_libbertcsv_la_LIBADD = plugins/libdata.la

plugin_LTLIBRARIES += plugins/data-bertcsv.la
plugins_data_bertcsv_la_SOURCES = plugins/data/bert_csv/static.c
plugins_data_bertcsv_la_LIBADD = plugins/libbertcsv.la $(SDK)
plugins_data_bertcsv_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-bertcsvdynamicmask.la
plugins_data_bertcsvdynamicmask_la_SOURCES = plugins/data/bert_csv/dynamic.c
plugins_data_bertcsvdynamicmask_la_LIBADD = plugins/libbertcsv.la $(SDK)
plugins_data_bertcsvdynamicmask_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-bertqa.la
plugins_data_bertqa_la_SOURCES = plugins/data/bert_csv/qa.c
plugins_data_bertqa_la_LIBADD = plugins/libbertcsv.la $(SDK)
plugins_data_bertqa_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-berttokenclassifier.la
plugins_data_berttokenclassifier_la_SOURCES = plugins/data/bert_csv/tags.c
plugins_data_berttokenclassifier_la_LIBADD = plugins/libbertcsv.la $(SDK)
plugins_data_berttokenclassifier_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-tag.la
plugins_data_tag_la_SOURCES = \
	plugins/data/tag/columns.c \
	plugins/data/tag/columns.h \
	plugins/data/tag/conll.c \
	plugins/data/tag/conll.h \
	plugins/data/tag/corpus.c \
	plugins/data/tag/corpus.h \
	plugins/data/tag/dataset.h \
	plugins/data/tag/labels.c \
	plugins/data/tag/numbering.c \
	plugins/data/tag/processor.c \
	plugins/data/tag/read.c \
	plugins/data/tag/results.c \
	plugins/data/tag/samples.c \
	plugins/data/tag/scheme.c \
	plugins/data/tag/scheme.h \
	plugins/data/tag/spans.c \
	plugins/data/tag/words.c
plugins_data_tag_la_LIBADD = plugins/libdata.la $(SDK)
plugins_data_tag_la_LDFLAGS = $(PLUGIN_FLAGS)

if HAVE_HDF5
plugin_LTLIBRARIES += plugins/data-hdf5.la
plugins_data_hdf5_la_SOURCES = \
	plugins/data/hdf5/order.c \
	plugins/data/hdf5/order.h \
	plugins/data/hdf5/processor.c \
	plugins/data/hdf5/shard.c \
	plugins/data/hdf5/shard.h \
	plugins/data/hdf5/sinks.c \
	plugins/data/hdf5/sinks.h \
	plugins/data/hdf5/source.c \
	plugins/data/hdf5/source.h
plugins_data_hdf5_la_CPPFLAGS = $(AM_CPPFLAGS) $(HDF5_CFLAGS)
plugins_data_hdf5_la_LIBADD = $(SDK) $(HDF5_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS)
plugins_data_hdf5_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-dpohdf5.la
plugins_data_dpohdf5_la_SOURCES = \
	plugins/data/hdf5/dpo.c \
	plugins/data/hdf5/order.c \
	plugins/data/hdf5/order.h \
	plugins/data/hdf5/shard.c \
	plugins/data/hdf5/shard.h
plugins_data_dpohdf5_la_CPPFLAGS = $(AM_CPPFLAGS) $(HDF5_CFLAGS)
plugins_data_dpohdf5_la_LIBADD = plugins/libdata.la $(SDK) $(HDF5_LIBS) $(JANSSON_LIBS)
plugins_data_dpohdf5_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-dprhdf5.la
plugins_data_dprhdf5_la_SOURCES = \
	plugins/data/hdf5/dpr.c \
	plugins/data/hdf5/shard.c \
	plugins/data/hdf5/shard.h
plugins_data_dprhdf5_la_CPPFLAGS = $(AM_CPPFLAGS) $(HDF5_CFLAGS)
plugins_data_dprhdf5_la_LIBADD = plugins/libdata.la $(SDK) $(HDF5_LIBS)
plugins_data_dprhdf5_la_LDFLAGS = $(PLUGIN_FLAGS)
endif
