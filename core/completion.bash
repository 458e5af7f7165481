# shellcheck shell=bash disable=SC2207
# Completion for trainhost. The words come from --help, so those of plugins are among them.

_trainhost_words() {
    local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]} current=$1 previous=$2
    case $previous in
    --backend) "$program" backends --json | sed -n 's/^    "name": "\(.*\)",$/\1/p' ;;
    -m | --mode) echo train eval train_and_eval eval_all ;;
    init) "$program" init --help | sed -n 's/^  \([a-z]*\) .*/\1/p' ;;
    *)
        if [[ $current == -* ]]; then
            "$program" "$command" --help | sed '/^flags of/,/^$/d' |
                sed -n 's/^  \(-., \)\?\(--[a-z_]\+\).*/\2/p'
        elif ((COMP_CWORD == 1)); then
            "$program" --help | sed -n 's/^       trainhost \([a-z_|]\+\).*/\1/p' | tr '|' ' '
        fi
        ;;
    esac
}

_trainhost() {
    COMPREPLY=($(compgen -W "$(_trainhost_words "$2" "$3" 2>/dev/null)" -- "$2"))
}

complete -o default -F _trainhost trainhost
