/* What the program does not show of the pipeline tokenizer: its info, decoding, and pieces. */
#include "rig.h"

#include <ftw.h>
#include <pthread.h>
#include <trainhost/files.h>
#include <trainhost/tokenizer.h>

/* JSON here has ' for ". */
#define MODEL                                                                                      \
    "'model':{'type':'BPE','byte_fallback':true,'merges':['▁ a','▁a b'],"                      \
    "'vocab':{'<s>':0,'</s>':1,'▁':2,'a':3,'b':4,'▁a':5,'▁ab':6,'<0x0A>':7,'\\u0000\\u00010':8}}"
#define BEGIN                                                                                      \
    "'post_processor':{'type':'Sequence','processors':[{'type':'ByteLevel'},{'type':"              \
    "'TemplateProcessing','single':[{'SpecialToken':{'id':'B'}},{'Sequence':{'id':'A'}},"          \
    "{'SpecialToken':{'id':'E'}}],'special_tokens':{'B':{'ids':[0]},'E':{'ids':[1]}}}]}"
#define METASPACE "'pre_tokenizer':{'type':'Metaspace','replacement':'▁'}"
#define ADDED "'added_tokens':[{'content':'<▁x>','special':true}]"

static char root[] = "/tmp/trainhost-test-XXXXXX";
static const th_tokenizer_table *pipeline;

static const th_tokenizer_table *table_of(const char *name)
{
    return plugin_table(th_path_of("plugins/.libs/tokenizer-%s.so", name).text);
}

static th_path quoted(const char *json)
{
    th_path text = th_path_of("%s", json);
    for (char *at = text.text; (at = strchr(at, '\''));)
        *at = '"';
    return text;
}

static th_open_tokenizer create(const th_tokenizer_table *table, th_tokenizer_source source)
{
    th_open_tokenizer opened = {table};
    th_error error = {0};
    require_ok(table->create(NULL, &source, &opened.handle, &opened.info, &error), error);
    return opened;
}

/* Takes names and contents in turn, and then null. */
static th_open_tokenizer from_files(const char *name, ...)
{
    static int folders;
    th_error error = {0};
    th_path folder = th_path_of("%s/%d", root, folders++);
    require_ok(th_make_folder(folder.text, &error), error);
    assert_false(pipeline->reads(folder.text));
    va_list rest;
    va_start(rest, name);
    for (; name; name = va_arg(rest, const char *)) {
        FILE *file = fopen(th_path_of("%s/%s", folder.text, name).text, "w");
        require(file, "cannot create %s", name);
        fputs(quoted(va_arg(rest, const char *)).text, file);
        fclose(file);
    }
    va_end(rest);
    assert_true(pipeline->reads(folder.text));
    return create(pipeline, (th_tokenizer_source){folder.text});
}

#define FROM_FILES(...) from_files(__VA_ARGS__, NULL)

static th_path listed(const int32_t *ids, int64_t count)
{
    th_path list = {""};
    for (int64_t i = 0; i < count; i++)
        list = th_path_of("%s%s%d", list.text, i ? " " : "", ids[i]);
    return list;
}

static th_path encoded(const th_open_tokenizer *opened, const char *text, unsigned flags)
{
    th_ids ids = {0};
    th_error error = {0};
    pipeline->encode(opened->handle, text, (int64_t)strlen(text), flags, &ids, &error);
    th_path list = error.status ? th_path_of("%s", error.message) : listed(ids.items, ids.count);
    free(ids.items);
    return list;
}

static void assert_decodes(const th_open_tokenizer *opened, int32_t id, const char *text,
                           int64_t length)
{
    int64_t bytes;
    const char *decoded = pipeline->decode(opened->handle, id, &bytes);
    require(bytes == length && !memcmp(decoded, text, (size_t)bytes), "token %d differs", id);
}

static th_path summary(const th_tokenizer_info *info)
{
    return th_path_of("%d ids, begin %d, end %d, stops %s, %s %s %s", (int)info->vocab_size,
                      info->begin, info->end, listed(info->stops, info->stop_count).text,
                      info->bos_token ? info->bos_token : "-",
                      info->eos_token ? info->eos_token : "-",
                      info->chat_template ? info->chat_template : "-");
}

/* Checks it again as a checkpoint and as an export would bring it back, and destroys it. */
static void assert_info(th_open_tokenizer first, const char *expected)
{
    const char *definition = first.info.definition, *settings = first.info.settings;
    th_open_tokenizer copies[] = {
        create(pipeline, (th_tokenizer_source){"elsewhere", definition, settings}),
        FROM_FILES("tokenizer.json", definition, "tokenizer_config.json", settings), first};
    for (int i = 0; i < TH_COUNT(copies); i++) {
        assert_string_equal(summary(&copies[i].info).text, expected);
        assert_string_equal(copies[i].info.settings, settings);
        if (i == 0)
            assert_string_equal(copies[i].info.definition, definition);
        pipeline->destroy(copies[i].handle);
    }
}

TEST(the_info_gathers_all_the_files_and_survives_saving)
{
    th_open_tokenizer opened = FROM_FILES(
        "tokenizer.json", "{" MODEL "," BEGIN "}", "tokenizer_config.json",
        "{'eos_token':{'content':'<end>'},'chat_template':'loses','model_max_length':2048,"
        "'tokenizer_class':'LlamaTokenizer'}",
        "special_tokens_map.json", "{'pad_token':'<pad>'}", "chat_template.jinja", "wins",
        "generation_config.json", "{'eos_token_id':[4,9,500]}", "config.json",
        "{'eos_token_id':1}");
    assert_string_equal(opened.info.settings,
                        quoted("{'bos_token':'<s>','eos_token':'<end>','pad_token':'<pad>',"
                               "'chat_template':'wins','model_max_length':2048,"
                               "'stop_token_ids':[9,4,1]}")
                            .text);
    assert_non_null(strstr(opened.info.definition, quoted("{'id':10,'content':'<pad>'").text));
    assert_info(opened, "11 ids, begin 0, end 9, stops 9 4 1, <s> <end> wins");
}

TEST(the_end_falls_back_to_the_config_and_then_to_the_usual_names)
{
    assert_info(
        FROM_FILES("tokenizer.json", "{" MODEL "}", "config.json", "{'eos_token_id':[3,4]}"),
        "9 ids, begin -1, end 3, stops 3 4, - a -");
    assert_info(FROM_FILES("tokenizer.json", "{" MODEL "}", "config.json",
                           "{'text_config':{'eos_token_id':[3,4]}}"),
                "9 ids, begin -1, end 3, stops 3 4, - a -");
    assert_info(FROM_FILES("tokenizer.json", "{" MODEL "}"),
                "9 ids, begin -1, end 1, stops 1, - </s> -");
    assert_info(FROM_FILES("tokenizer.json", "{'model':{'vocab':{'a':5},'merges':[]}}"),
                "6 ids, begin -1, end -1, stops , - - -");
}

TEST(a_config_may_name_its_templates_and_have_no_length_limit)
{
    assert_info(FROM_FILES("tokenizer.json", "{" MODEL "}", "tokenizer_config.json",
                           "{'model_max_length':1000000000000000019884624838656,'chat_template':"
                           "[{'name':'tools','template':'x'},{'name':'default','template':'y'}]}"),
                "9 ids, begin -1, end 1, stops 1, - </s> y");
}

TEST(the_info_has_the_tool_template_and_the_unknown_token)
{
    th_open_tokenizer opened = FROM_FILES(
        "tokenizer.json", "{'model':{'vocab':{'a':0,'?':1},'merges':[],'unk_token':'?'}}",
        "tokenizer_config.json", "{'chat_template':[{'name':'tool_use','template':'x'}]}");
    assert_string_equal(opened.info.tool_template, "x");
    assert_true(opened.info.has_unknown && opened.info.unknown == 1);
    assert_info(opened, "2 ids, begin -1, end -1, stops , - - -");
    opened = FROM_FILES("vocab.txt", "a\nb\n[UNK]\n");
    assert_true(opened.info.has_unknown && opened.info.unknown == 2 && !opened.info.tool_template);
    pipeline->destroy(opened.handle);
    opened = FROM_FILES("tokenizer.json", "{'model':{'vocab':{'a':0},'merges':[]}}");
    assert_false(opened.info.has_unknown);
    pipeline->destroy(opened.handle);
}

TEST(two_files_decode_to_bytes_and_may_ask_for_a_first_token)
{
    th_open_tokenizer opened =
        FROM_FILES("vocab.json", "{'Ġ':0,'Ã':1,'ĠÃ':2,'ĀġŃ':3}", "merges.txt", "Ġ Ã",
                   "tokenizer_config.json", "{'add_bos_token':true}");
    assert_decodes(&opened, 2, " \xC3", 2);
    assert_decodes(&opened, 3, "\0\x7F\xAD", 3);
    assert_info(opened, "5 ids, begin 4, end 4, stops 4, <|endoftext|> <|endoftext|> -");
}

TEST(a_token_decodes_to_its_bytes_within_a_text)
{
    th_open_tokenizer opened = FROM_FILES("tokenizer.json", "{" MODEL "," METASPACE "," ADDED "}");
    assert_decodes(&opened, 6, " ab", 3);
    assert_decodes(&opened, 7, "\n", 1);
    assert_decodes(&opened, 8, "\0\0010", 3);
    assert_decodes(&opened, 9, "<▁x>", 6);
    assert_decodes(&opened, 10, "", 0);
    assert_decodes(&opened, -1, "", 0);
    pipeline->destroy(opened.handle);
}

TEST(a_text_that_continues_gets_no_prefix_until_after_an_added_token)
{
    static const char *const stages[] = {
        METASPACE,
        "'normalizer':{'type':'Prepend','prepend':'▁'}",
    };
    for (int i = 0; i < TH_COUNT(stages); i++) {
        th_open_tokenizer opened =
            FROM_FILES("tokenizer.json", th_path_of("{" MODEL "," ADDED ",%s}", stages[i]).text);
        assert_string_equal(encoded(&opened, "ab<▁x>ab", 0).text, "6 9 6");
        assert_string_equal(encoded(&opened, "ab<▁x>ab", TH_TEXT_CONTINUES).text, "3 4 9 6");
        assert_string_equal(encoded(&opened, "<▁x>ab", TH_TEXT_CONTINUES).text, "9 6");
        pipeline->destroy(opened.handle);
    }
}

TEST(a_text_that_continues_keeps_its_first_space_and_gains_none)
{
    th_open_tokenizer opened = FROM_FILES(
        "tokenizer.json", "{'normalizer':{'type':'Strip','strip_left':true,'strip_right':true},"
                          "'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':true},"
                          "'model':{'vocab':{'Ġ':0,'a':1,'Ċ':2},'merges':[]}}");
    assert_string_equal(encoded(&opened, "\na ", 0).text, "0 1");
    assert_string_equal(encoded(&opened, "\na ", TH_TEXT_CONTINUES).text, "2 1");
    pipeline->destroy(opened.handle);
}

TEST(the_definition_of_the_bytes_tokenizer_means_the_same_here)
{
    th_open_tokenizer bytes = create(table_of("bytes"), (th_tokenizer_source){0});
    th_open_tokenizer opened = create(
        pipeline, (th_tokenizer_source){"saved", bytes.info.definition, bytes.info.settings});
    assert_int_equal(opened.info.vocab_size, 256);
    assert_int_equal(opened.info.end, 0);
    assert_string_equal(encoded(&opened, "\1 é", 0).text, "1 32 195 169");
    for (int id = 0; id < 256; id++)
        assert_decodes(&opened, id, &(char){(char)id}, 1);
    pipeline->destroy(opened.handle);
    bytes.table->destroy(bytes.handle);
}

static void *encode_often(void *opened)
{
    for (int i = 0; i < 5000; i++)
        if (strcmp(encoded(opened, i % 2 ? "ab b" : "a\n", 0).text, i % 2 ? "6 2 4" : "5 7") != 0)
            return NULL;
    return opened;
}

TEST(threads_share_a_tokenizer)
{
    th_open_tokenizer opened = FROM_FILES("tokenizer.json", "{" MODEL "," METASPACE "}");
    pthread_t threads[4];
    void *agreed[TH_COUNT(threads)];
    for (int i = 0; i < TH_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, encode_often, &opened), 0);
    for (int i = 0; i < TH_COUNT(threads); i++)
        pthread_join(threads[i], &agreed[i]);
    for (int i = 0; i < TH_COUNT(threads); i++)
        assert_non_null(agreed[i]);
    pipeline->destroy(opened.handle);
}

static void assert_frame(const th_open_tokenizer *opened, const char *expected)
{
    th_open_tokenizer copy =
        create(pipeline,
               (th_tokenizer_source){"elsewhere", opened->info.definition, opened->info.settings});
    th_frame frame = opened->info.frame;
    assert_memory_equal(&copy.info.frame, &frame, offsetof(th_frame, closes));
    assert_string_equal(listed((int32_t[]){frame.open, frame.separator, frame.between,
                                           frame.second_type, frame.mask},
                               5)
                            .text,
                        expected);
    pipeline->destroy(copy.handle);
}

TEST(a_vocab_txt_has_berts_frame_and_names_its_special_tokens)
{
    th_open_tokenizer opened =
        FROM_FILES("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nsing\n##ing\n");
    assert_frame(&opened, "2 3 1 1 4");
    assert_decodes(&opened, 5, " sing", 5);
    assert_decodes(&opened, 6, "ing", 3);
    assert_non_null(strstr(opened.info.settings,
                           quoted("'pad_token':'[PAD]','unk_token':'[UNK]','cls_token':'[CLS]',"
                                  "'sep_token':'[SEP]','mask_token':'[MASK]'")
                               .text));
    assert_info(opened, "7 ids, begin 2, end 3, stops 3, [CLS] [SEP] -");
}

TEST(robertas_two_files_have_its_frame)
{
    th_open_tokenizer opened =
        FROM_FILES("vocab.json", "{'<s>':0,'<pad>':1,'</s>':2,'<unk>':3,'<mask>':4}", "merges.txt",
                   "", "config.json", "{'model_type':'roberta'}");
    assert_frame(&opened, "0 2 2 0 4");
    assert_info(opened, "5 ids, begin 0, end 2, stops 2, <s> </s> -");
}

#define ITEM(kind, id, type) "{'" kind "':{'id':'" id "','type_id':" #type "}}"
#define SINGLE                                                                                     \
    ITEM("SpecialToken", "O", 0) "," ITEM("Sequence", "A", 0) "," ITEM("SpecialToken", "S", 0)
#define TEMPLATE(rest)                                                                             \
    "{" MODEL ",'post_processor':{'type':'TemplateProcessing','single':[" SINGLE                   \
    "],'pair':[" SINGLE "," rest                                                                   \
    "," ITEM("SpecialToken", "S", 1) "],'special_tokens':{'O':{'ids':[0]},'S':{'ids':[1]}}}}"

TEST(only_a_template_of_an_encoders_shape_is_a_frame)
{
    const char *const cases[][2] = {
        {TEMPLATE(ITEM("Sequence", "B", 1)), "0 1 1 1 -1"},
        {TEMPLATE(ITEM("SpecialToken", "S", 1) "," ITEM("Sequence", "B", 1)), "0 1 2 1 -1"},
        {TEMPLATE(ITEM("SpecialToken", "O", 1) "," ITEM("Sequence", "B", 1)), "-1 -1 0 0 -1"},
        {"{'model':{'vocab':{'[SEP]':0,'[CLS]':1},'merges':[]}}", "1 0 1 1 -1"}};
    for (int i = 0; i < TH_COUNT(cases); i++) {
        th_open_tokenizer opened = FROM_FILES("tokenizer.json", cases[i][0]);
        assert_frame(&opened, cases[i][1]);
        pipeline->destroy(opened.handle);
    }
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_info_gathers_all_the_files_and_survives_saving),
        cmocka_unit_test(the_end_falls_back_to_the_config_and_then_to_the_usual_names),
        cmocka_unit_test(a_config_may_name_its_templates_and_have_no_length_limit),
        cmocka_unit_test(the_info_has_the_tool_template_and_the_unknown_token),
        cmocka_unit_test(two_files_decode_to_bytes_and_may_ask_for_a_first_token),
        cmocka_unit_test(a_token_decodes_to_its_bytes_within_a_text),
        cmocka_unit_test(a_text_that_continues_gets_no_prefix_until_after_an_added_token),
        cmocka_unit_test(a_text_that_continues_keeps_its_first_space_and_gains_none),
        cmocka_unit_test(the_definition_of_the_bytes_tokenizer_means_the_same_here),
        cmocka_unit_test(threads_share_a_tokenizer),
        cmocka_unit_test(a_vocab_txt_has_berts_frame_and_names_its_special_tokens),
        cmocka_unit_test(robertas_two_files_have_its_frame),
        cmocka_unit_test(only_a_template_of_an_encoders_shape_is_a_frame),
    };
    if (!mkdtemp(root))
        return 1;
    pipeline = table_of("pipeline");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return failures;
}
