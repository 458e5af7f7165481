# shellcheck shell=bash disable=SC2207
# Completion for trainhost. The words come from --help, so those of plugins are among them.

# Each key with its section, and also without it where that is no backend's.
_trainhost_run_flags() {
    "$1" --help all | awk '
        /^[a-z]/ { section = $1; sub(/[:,]$/, "", section); other = /^(usage|more|flags of)/ }
        other { next }
        /^  (-., )?--[a-z]/ { print $1 ~ /,$/ ? $2 : $1 }
        /^  [a-z]/ && section != "flags" {
            print "--" section "." $1
            if (section == "train_input") print "--eval_input." $1
            if (section ~ /^(model|optimizer|train_input)$/) print "--" $1
        }'
}

_trainhost_flags() {
    local program=$1 command=$2
    echo --help
    case $command in
    backends | families) echo --json ;;
    schema) echo --markdown ;;
    inspect | ops) ;;
    -* | CPU | GPU | CSX | train | eval | fit | validate | validate_all | prepare)
        _trainhost_run_flags "$program"
        ;;
    params) echo --keys && _trainhost_run_flags "$program" ;;
    compare | preview) _trainhost_run_flags "$program" ;;&
    *) "$program" "$command" --help | sed -n 's/^  \(-., \)\?\(--[a-z_]\+\).*/\2/p' ;;
    esac
}

_trainhost_words() {
    local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]} current=$1 previous=$2
    if [[ $previous == --backend ]]; then
        "$program" backends --json | sed -n 's/^    "name": "\(.*\)",$/\1/p'
    elif [[ $previous == -m || $previous == --mode ]]; then
        echo train eval train_and_eval eval_all
    elif [[ $previous == --help || $previous == -h ]]; then
        echo all eval_input
        "$program" --help all | sed -n '/^runconfig$/,$ s/^\([a-z_]\+\).*/\1/p' | sort -u
    elif [[ $current == -* ]]; then
        ((COMP_CWORD > 1)) || echo --version
        _trainhost_flags "$program" "$command"
    elif ((COMP_CWORD == 1)); then
        echo CPU GPU CSX
        "$program" --help | sed -n 's/^  trainhost \([a-z_|]\+\).*/\1/p' | tr '|' ' '
    elif [[ $command == init ]] && ((COMP_CWORD == 2)); then
        "$program" init --help | sed -n 's/^  \([a-z]*\) .*/\1/p'
    fi
}

_trainhost() {
    COMPREPLY=($(compgen -W "$(_trainhost_words "$2" "$3" 2>/dev/null)" -- "$2"))
}

complete -o default -F _trainhost trainhost
