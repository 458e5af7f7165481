/* Reading the environment. An empty variable counts as unset. */
#include "settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT 10.0

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static bool is_true(const char *value)
{
    return strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
           strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0;
}

static th_path expand_home(const char *path)
{
    if (strncmp(path, "~/", 2) != 0)
        return th_path_of("%s", path);
    const char *home = variable("HOME", NULL);
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    return th_path_of("%s%s", home ? home : user ? user->pw_dir : "", path + 1);
}

static th_status read_timeout(const char *name, double *seconds, th_error *error)
{
    char *end;
    *seconds = strtod(variable(name, "0"), &end);
    if (*end || !(*seconds >= 0))
        return th_fail(error, TH_BAD_INPUT, "%s: expected a number of seconds", name);
    *seconds = *seconds > 0 ? *seconds : DEFAULT_TIMEOUT;
    return TH_OK;
}

static th_status read_token(const char *home, th_path *token, th_error *error)
{
    th_path path = expand_home(variable("HF_TOKEN_PATH", th_path_of("%s/token", home).text));
    th_path stored = {""};
    const char *given = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", NULL));
    FILE *file = given ? NULL : fopen(path.text, "re");
    if (file) {
        stored.text[fread(stored.text, 1, sizeof stored.text - 1, file)] = '\0';
        fclose(file);
    }
    const char *start = given ? given : stored.text;
    start += strspn(start, " \t\r\n");
    int length = 0;
    while (isgraph((unsigned char)start[length]))
        length++;
    if (start[length + (int)strspn(start + length, " \t\r\n")])
        return th_fail(error, TH_BAD_INPUT, "%s: expected a token, which is one word",
                       given ? "HF_TOKEN" : path.text);
    *token = th_path_of("%.*s", length, start);
    return TH_OK;
}

th_status settings_read(struct settings *settings, th_error *error)
{
    th_path usual_home = th_path_of("%s/huggingface", variable("XDG_CACHE_HOME", "~/.cache"));
    th_path home = expand_home(variable("HF_HOME", usual_home.text));
    th_path usual_cache = th_path_of("%s/hub", home.text);
    *settings = (struct settings){
        .cache = expand_home(
            variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", usual_cache.text))),
        .endpoint = variable("HF_ENDPOINT", "https://huggingface.co"),
        .authority_file = variable(
            "SSL_CERT_FILE", variable("REQUESTS_CA_BUNDLE", variable("CURL_CA_BUNDLE", NULL))),
        .authority_folder = variable("SSL_CERT_DIR", NULL),
        /* Of all the proxy variables, libcurl skips only this one. */
        .http_proxy = getenv("http_proxy") ? NULL : variable("HTTP_PROXY", NULL),
        .offline = is_true(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE", ""))),
    };
    TH_TRY(read_timeout("HF_HUB_ETAG_TIMEOUT", &settings->head_timeout, error));
    TH_TRY(read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", &settings->download_timeout, error));
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return TH_OK;
    return read_token(home.text, &settings->token, error);
}
