// The `ctx` command. It edits the context file like any other program, and needs only bash and coreutils.

import { quote } from "../../support/quote.js";
import type { Exchange } from "../context/exchange.js";
import { LAST_INPUT, ORDERS, RECAP_START } from "../loop/orders.js";

const PROGRAM_FILE = "ctx";
/** A copy of the last file that `ctx` wrote, which is whole whatever fails afterwards. */
const COPY = ".ctx-wrote";
const LOCK = ".ctx-lock";
/** The task and the user's latest message, which the model sees whatever the context file holds. */
const TASK = ".ctx-task";

/**
 * Each subcommand checks its arguments first, and only then replaces the file, by a rename.
 * "@{" stands for the dollar and brace of bash, which would begin an expression of this template.
 */
const PROGRAM = String.raw`#!/usr/bin/env bash
set +aeux -f; unset IFS
file=$LIVE_CTX
header='^[[:space:]]*\[\[CTX_TURN([[:space:]]+([0-9]{1,9}))?([^]]*role=([^] ]+))?[^]]*\]\]'
usage='ctx ls | ctx set TURN TEXT | ctx drop TURNS | ctx note TEXT | ctx keep WORD. TURNS are like 4 7-12, or old for all but notes. The TEXT - is standard input.'

fail() { echo "ctx: $*" >&2; exit 1; }

# Calls $1 for each line. It finds the line's turn in $id and $role, and $first is set on a header.
each_line() {
  local line id= role=notes first
  while IFS= read -r line || [[ $line ]]; do
    first=
    if [[ $line == *'[[CTX_TURN'* && $line =~ $header ]]; then
      first=1 id=@{BASH_REMATCH[2]:+$((10#@{BASH_REMATCH[2]}))} role=@{BASH_REMATCH[4]:-notes}
    fi
    "$1"
  done < "$file"
}

replace_file() {
  local folder=@{file%/*}
  "$@" > "$folder/${COPY}" && cp "$folder/${COPY}" "$folder/.ctx-new" && mv -f "$folder/.ctx-new" "$file" ||
    fail "cannot write $file"
}

# A role that the model made up is a note too.
is_note() { [[ $role != user && $role != assistant && $role != tool ]]; }

# The turns that are there, as the indices of an array.
turns=()
collect() { [[ $first && $id ]] && turns[id]=1; }
missing() { local all=@{!turns[*]}; fail "there is no turn $1, so nothing was changed. The turns are: @{all:-none}"; }

# Sets $text from the arguments. Markup in it gains a backslash, so that it stays text.
take_text() {
  text=$*
  local word last=
  for word; do
    [[ $last == ctx && $word =~ ^(ls|set|drop|note|keep)$ ]] && fail "put && before ctx $word. Nothing was changed."
    last=$word
  done
  [[ $text == - || $# == 0 ]] && text=$(cat)
  [[ $text == *[![:space:]]* || $1 == "" && $# == 1 && $may_be_empty ]] || fail "the text is missing. Usage: $usage"
  local rest=$text markup='\[\[\\*CTX_'
  text=
  while [[ $rest =~ $markup ]]; do
    text+=@{rest%%"$BASH_REMATCH"*}'[[\'@{BASH_REMATCH:2}
    rest=@{rest#*"$BASH_REMATCH"}
  done
  text+=$rest
}

show_turn() {
  [[ $label ]] || return 0
  local start=@{words:0:60}
  [[ $start != "$words" ]] && { [[ $start == ?*' '* ]] && start=@{start% *}; start+=...; }
  printf '%s, %d characters:%s\n' "$label" "$size" "$start"
}
list_line() {
  if [[ $first || ! $label ]]; then show_turn; label="@{id:-new} $role" size=0 words=; fi
  [[ $first ]] && return
  size=$((size + @{#line} + 1))
  [[ $line && $line != '[[CTX_'* && @{#words} -le 60 ]] && words+=" @{line:0:61}"
}
set_line() {
  if [[ $id != "$target" ]]; then printf '%s\n' "$line"
  elif [[ $first ]]; then printf '[[CTX_TURN %s role=%s]]\n%s\n' "$id" "$role" "$text"; fi
  return 0
}
keep_line() {
  [[ $id && @{dropped[id]} ]] || { [[ $drops_old ]] && ! is_note; } || printf '%s\n' "$line"
}
# Whether the line is an order of a guided run, or in a recap, whose lines the task and the notes have already.
orders=(${Object.values(ORDERS).map(quote).join(" ")})
last_input=${quote(LAST_INPUT)} recap_start=${quote(RECAP_START)}
is_guidance() {
  local order
  [[ $first ]] && in_recap= past_gauge=
  [[ $line == "[turn $id] [context: "* ]] && past_gauge=1
  [[ $role == user && $line == "$last_input$recap_start" || $past_gauge && $line == "$recap_start" ]] && in_recap=1
  for order in "@{orders[@]}"; do
    [[ $line == "$order" || $line == "$last_input$order" ]] && { in_recap=; return 0; }
  done
  [[ $in_recap ]]
}
# The model's replies are passed over, since its earlier commands hold the word too. So are the orders to make
# room, the gauges and the receipts in results: in a note they would stay, though no longer true.
matches=()
notice='(^|: "?)ctx keep |^\[turn [0-9]+\] \[context: |^\[context: ~|^\[edit ([0-9]+ applied|refused|changed nothing):'
notice+='|^\[(urgent: only [0-9]+ tokens|Your context is over [0-9]+%|No room for the next operation)'
find_word() {
  is_guidance && return
  [[ ! $first && $role != assistant && $line == *"$word"* ]] || return
  [[ $role == tool && $line =~ $notice ]] && return
  [[ $line == *"$phrase"* ]] && found=1
  is_note || matches+=("$line")
}
with_matches() { each_line keep_line && { (( ! @{#matches[@]} )) || printf '%s\n' '[[CTX_TURN role=notes]]' "@{matches[@]}"; }; }
print_line() { printf '%s\n' "$line"; }
with_note() { each_line print_line && printf '[[CTX_TURN role=notes]]\n%s\n' "$text"; }

[[ -f $file ]] || fail "the context file $file is gone; it will be back for your next command"
# Commands that run side by side take turns. A lock that a killed one left is gone by the next call of the tool.
lock=@{file%/*}/${LOCK}
take_lock() {
  local began=$SECONDS
  until (set -C; : > "$lock") 2> /dev/null; do (( SECONDS - began < 10 )) || fail "cannot take $lock"; sleep 0.02; done
  trap 'rm -f "$lock"' EXIT
}
label= in_recap= past_gauge= drops_old= may_be_empty= dropped=()
action=$1; shift
[[ $# == 1 && $1 =~ ^(-h|--help)$ ]] && fail "usage: $usage"
case $action in
  ls) each_line list_line; show_turn ;;
  note) take_text "$@"; take_lock; replace_file with_note ;;
  set)
    [[ $1 =~ ^[0-9]{1,9}$ ]] || fail "set needs a turn's number. Usage: $usage"
    target=$((10#$1)) may_be_empty=1; shift
    take_text "$@"; take_lock
    each_line collect
    [[ @{turns[target]} ]] || missing "$target"
    replace_file each_line set_line ;;
  drop)
    set -- @{*//,/ }
    (( $# )) || fail "drop needs turns. Usage: $usage"
    take_lock; each_line collect
    for word; do
      if [[ $word == old ]]; then drops_old=1; continue; fi
      [[ $word =~ ^([0-9]{1,9})(-([0-9]{1,9}))?$ ]] || fail "$word names no turn. Usage: $usage"
      from=$((10#@{BASH_REMATCH[1]})) to=$((10#@{BASH_REMATCH[3]:-@{BASH_REMATCH[1]}})) found=
      for id in "@{!turns[@]}"; do (( id >= from && id <= to )) && dropped[id]=1 found=1; done
      [[ $found ]] || missing "$word"
    done
    replace_file each_line keep_line ;;
  keep)
    # A small model quotes a line where its first word is meant. That word finds the line too, and those like it.
    read -r phrase <<< "$*"
    word=@{phrase%%[[:space:]]*} found= drops_old=1
    [[ $word ]] || fail "keep needs a word. Usage: $usage"
    take_lock; each_line find_word
    [[ $found || $word == "$phrase" ]] || fail "keep takes one word, so nothing was changed. Run: ctx keep $(printf %q "$word")"
    # A word from the task is no slip of the pen: its lines may be yet to come.
    [[ $found || $(< "@{file%/*}/${TASK}") =~ (^|[^[:alnum:]])"$word"($|[^[:alnum:]]) ]] ||
      fail "no line has that word, so nothing was changed. If no line matters, run: ctx drop old"
    replace_file with_matches ;;
  help | -h | --help) echo "$usage" ;;
  *) fail "usage: $usage" ;;
esac
`.replaceAll("@{", "${");

/**
 * `command` with `ctx` at hand. The function serves where the folder's files may not be run, and the entry in
 * PATH serves programs such as `xargs`.
 */
export function withCtx(command: string, task: string, exchange: Exchange): string {
  exchange.remove(COPY);
  exchange.remove(LOCK);
  exchange.write(PROGRAM_FILE, PROGRAM);
  exchange.write(TASK, task);
  const [folder, program] = [exchange.pathOf(""), exchange.pathOf(PROGRAM_FILE)].map(quote);
  return `ctx() { "$BASH" ${program} "$@"; }; export -f ctx; command -p chmod +x ${program} 2>/dev/null
[[ :$PATH: == *:${folder}:* ]] || PATH+=:${folder}
${command}`;
}

/** Whether `text` is the file as `ctx` left it during the last command. */
export function isWrittenByCtx(text: string, exchange: Exchange): boolean {
  const copy = exchange.read(COPY, Buffer.byteLength(text));
  return copy !== null && "text" in copy && copy.text === text;
}
