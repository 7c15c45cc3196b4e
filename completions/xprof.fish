# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_xprof_global_optspecs
    string join \n h/help V/version
end

function __fish_xprof_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_xprof_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_xprof_using_subcommand
    set -l cmd (__fish_xprof_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c xprof -n "__fish_xprof_needs_command" -s h -l help -d 'Print help'
complete -c xprof -n "__fish_xprof_needs_command" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "inspect" -d 'Show what a profile holds, and which analyses it supports'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "devcaps" -d 'Show each device\'s capabilities and peaks, or correct them'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "op-stats" -d 'Show where the time went, by op or regrouped'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "step-events" -d 'Find the steps, and show where each one\'s time went'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "hlo-graph" -d 'Draw or print an HLO module with its measured times, or list the modules'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "memory" -d 'Show the peak of each allocator and module, and what was live then'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "diff" -d 'Compare runs and fail on a regression, or show a baseline\'s history'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "capture" -d 'Run a JAX or TensorFlow job and record it, or record one that is running'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "export" -d 'Write a profile, or a part of it, for TensorBoard, Perfetto, pprof, SQL or a browser'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "completions" -d 'Print the completion script for a shell'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "man" -d 'Print the man page, or write one for each command'
complete -c xprof -n "__fish_xprof_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l host -d 'Only this host, by name or regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l device -d 'Only this device or plane, as in GPU:0, 0 or a regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l filter -d 'Only rows with a name in which this is found; (?i) ignores case' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l exclude -d 'No rows with a name in which this is found' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l time -d 'Only this time from the capture\'s start, as in 1.5s..2s, 500ms.. or ..2s' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l steps -d 'Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l step-marker -d 'Each event, module or op with a name in which this is found is a step' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l class -d 'The host\'s events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l threads -d 'Threads to use [default: one per core; at most eight per core]; the output is the same with any number' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l format -d 'The format of the report [default: as the name of -o ends, else text]' -r -f -a "text\t'For a terminal'
json\t'One object, with totals, rows and notes'
csv\t'The rows alone'
markdown\t'For a pull request or a wiki'"
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l top -d 'Only the first N rows, or all [default: 20 in text, else all]' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l sort -d 'Sort by a column: numbers fall and text rises, unless :asc or :desc follows' -r
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l lines -d 'List the lines (threads and streams) of each plane'
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l events -d 'List the events, with all their stats'
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -l diagnose -d 'Also run the rules that need steps, ops, HLO and memory, which takes longer; PROFILE may then be an XLA dump'
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -s q -l quiet -d 'No notes and no progress bar on standard error'
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand inspect" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l set -d 'Write a copy of the profile to -o, with this capability on the selected devices; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l host -d 'Only this host, by name or regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l device -d 'Only this device or plane, as in GPU:0, 0 or a regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l filter -d 'Only rows with a name in which this is found; (?i) ignores case' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l exclude -d 'No rows with a name in which this is found' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l time -d 'Only this time from the capture\'s start, as in 1.5s..2s, 500ms.. or ..2s' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l steps -d 'Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l step-marker -d 'Each event, module or op with a name in which this is found is a step' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l class -d 'The host\'s events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l threads -d 'Threads to use [default: one per core; at most eight per core]; the output is the same with any number' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l format -d 'The format of the report [default: as the name of -o ends, else text]' -r -f -a "text\t'For a terminal'
json\t'One object, with totals, rows and notes'
csv\t'The rows alone'
markdown\t'For a pull request or a wiki'"
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l top -d 'Only the first N rows, or all [default: 20 in text, else all]' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l sort -d 'Sort by a column: numbers fall and text rises, unless :asc or :desc follows' -r
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -l force -d 'With --set, replace another profile of that name; the input itself is never replaced'
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -s q -l quiet -d 'No notes and no progress bar on standard error'
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand devcaps" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l by -d 'What a row is' -r -f -a "op\t'An HLO instruction, else a framework op, else a kernel or copy'
gap\t'A cause of the devices\' idle time'
stack\t'A call of the host, or a Python function that made device ops, in a tree'
layer\t'A scope of the model, in a tree, by phase'
phase\t'Forward, backward, recomputation or the rest'
collective\t'A kind, group and size of collective, with its wait and bandwidth'
category\t'An HLO category or a type of framework op'
module\t'An HLO module, with its runs and its arguments'
scope\t'A name scope, in a tree'
source\t'A line of source code'
kernel\t'A GPU kernel with one launch shape'
event\t'An event name on any plane, with percentiles'
device\t'A device, with its busy and idle time'
host\t'A host'
iterator\t'A stage of a tf.data pipeline, in a tree, with the bottleneck'
function\t'A tf.function or a JAX function, with its traces and compilations'"
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l peak-flops -d 'The peak FLOP/s for the roofline, in place of the devices\' own, as in 989T' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l peak-bandwidth -d 'The peak memory bandwidth for the roofline, in place of the devices\' own, as in 3.35TB/s' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l host -d 'Only this host, by name or regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l device -d 'Only this device or plane, as in GPU:0, 0 or a regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l filter -d 'Only rows with a name in which this is found; (?i) ignores case' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l exclude -d 'No rows with a name in which this is found' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l time -d 'Only this time from the capture\'s start, as in 1.5s..2s, 500ms.. or ..2s' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l steps -d 'Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l step-marker -d 'Each event, module or op with a name in which this is found is a step' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l class -d 'The host\'s events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l threads -d 'Threads to use [default: one per core; at most eight per core]; the output is the same with any number' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l format -d 'The format of the report [default: as the name of -o ends, else text]' -r -f -a "text\t'For a terminal'
json\t'One object, with totals, rows and notes'
csv\t'The rows alone'
markdown\t'For a pull request or a wiki'"
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l top -d 'Only the first N rows, or all [default: 20 in text, else all]' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l sort -d 'Sort by a column: numbers fall and text rises, unless :asc or :desc follows' -r
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l per-step -d 'Count only complete steps, and divide every sum by their number'
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -l launch-delay -d 'Add the mean time from each op\'s launch to its start, which takes a second pass'
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -s q -l quiet -d 'No notes and no progress bar on standard error'
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand op-stats" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l by -d 'What a row is' -r -f -a "step\t'A step'
device\t'A step on one device'
host\t'A step on one host'"
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l peak-flops -d 'The peak FLOP/s of each device, in place of its dense 16-bit one, as in 989T' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l model-flops -d 'The FLOPs that the model needs in a step on all recorded devices, in place of those counted, as in 1.2P' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l tokens-per-step -d 'The tokens or samples in a step, to have their rate stated' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l host -d 'Only this host, by name or regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l device -d 'Only this device or plane, as in GPU:0, 0 or a regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l filter -d 'Only rows with a name in which this is found; (?i) ignores case' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l exclude -d 'No rows with a name in which this is found' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l time -d 'Only this time from the capture\'s start, as in 1.5s..2s, 500ms.. or ..2s' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l steps -d 'Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l step-marker -d 'Each event, module or op with a name in which this is found is a step' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l class -d 'The host\'s events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l threads -d 'Threads to use [default: one per core; at most eight per core]; the output is the same with any number' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l format -d 'The format of the report [default: as the name of -o ends, else text]' -r -f -a "text\t'For a terminal'
json\t'One object, with totals, rows and notes'
csv\t'The rows alone'
markdown\t'For a pull request or a wiki'"
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l top -d 'Only the first N rows, or all [default: 20 in text, else all]' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l sort -d 'Sort by a column: numbers fall and text rises, unless :asc or :desc follows' -r
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l events -d 'List each step\'s markers and classified spans'
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -l timeline -d 'Draw a lane for each device and thread, over the selected steps or time'
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -s q -l quiet -d 'No notes and no progress bar on standard error'
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand step-events" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l module -d 'A name, a program id or name(id) [default: the one with the most time]' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l node -d 'Only the neighbourhood of this instruction or kernel, or only this computation' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l width -d 'The radius of the neighbourhood' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l format -d 'The format [default: dot, or as the name of -o ends; text with --list]' -r -f -a "dot\t'Graphviz\'s language'
svg\t'A picture; needs Graphviz'
html\t'One offline page with pan, zoom and search; needs Graphviz'
json\t'Nodes and edges, or the rows of --list'
long-txt\t'HLO text as XLA prints it'
short-txt\t'The same without signatures, control dependencies and large constants'
pb\t'The serialized HloProto'
text\t'For --list'
csv\t'For --list'
markdown\t'For --list'"
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l host -d 'Only this host, by name or regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l device -d 'Only this device or plane, as in GPU:0, 0 or a regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l filter -d 'Only rows with a name in which this is found; (?i) ignores case' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l exclude -d 'No rows with a name in which this is found' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l time -d 'Only this time from the capture\'s start, as in 1.5s..2s, 500ms.. or ..2s' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l steps -d 'Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l step-marker -d 'Each event, module or op with a name in which this is found is a step' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l class -d 'The host\'s events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l threads -d 'Threads to use [default: one per core; at most eight per core]; the output is the same with any number' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l top -d 'Only the first N rows, or all [default: 20 in text, else all]' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l sort -d 'Sort by a column: numbers fall and text rises, unless :asc or :desc follows' -r
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l list -d 'List the modules'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l timed -d 'Add each module\'s measured time to the list'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l merge-fusion -d 'Draw each fusion as one node'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l all -d 'Draw every instruction, however many there are'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l show-metadata -d 'Add whole scopes and paths, layouts and attributes; in text, the metadata'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -l show-backend-config -d 'Add the backend\'s settings to each node'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -s q -l quiet -d 'No notes and no progress bar on standard error'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand hlo-graph" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l by -d 'What a row is' -r -f -a "allocator\t'An allocator, with its peak and timeline'
allocation\t'An op and shape that was live at an allocator\'s peak'
module\t'An HLO module, with the peak that it needs'
buffer\t'A buffer that is live at a module\'s peak'
layer\t'A layer of the model, with its parameters, optimiser state and saved activations at a module\'s peak'"
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l host -d 'Only this host, by name or regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l device -d 'Only this device or plane, as in GPU:0, 0 or a regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l filter -d 'Only rows with a name in which this is found; (?i) ignores case' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l exclude -d 'No rows with a name in which this is found' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l time -d 'Only this time from the capture\'s start, as in 1.5s..2s, 500ms.. or ..2s' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l steps -d 'Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l step-marker -d 'Each event, module or op with a name in which this is found is a step' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l class -d 'The host\'s events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l threads -d 'Threads to use [default: one per core; at most eight per core]; the output is the same with any number' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l format -d 'The format of the report [default: as the name of -o ends, else text]' -r -f -a "text\t'For a terminal'
json\t'One object, with totals, rows and notes'
csv\t'The rows alone'
markdown\t'For a pull request or a wiki'"
complete -c xprof -n "__fish_xprof_using_subcommand memory" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l top -d 'Only the first N rows, or all [default: 20 in text, else all]' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -l sort -d 'Sort by a column: numbers fall and text rises, unless :asc or :desc follows' -r
complete -c xprof -n "__fish_xprof_using_subcommand memory" -s q -l quiet -d 'No notes and no progress bar on standard error'
complete -c xprof -n "__fish_xprof_using_subcommand memory" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand memory" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l save-baseline -d 'Write what a later comparison needs of BASE to this JSON file' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l label -d 'A name for the saved run, such as its commit' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l by -d 'What a row is' -r -f -a "op\t'An HLO instruction, else a framework op, else a kernel or copy'
gap\t'A cause of the devices\' idle time'
stack\t'A call of the host, or a Python function that made device ops, in a tree'
layer\t'A scope of the model, in a tree, by phase'
phase\t'Forward, backward, recomputation or the rest'
collective\t'A kind, group and size of collective, with its wait and bandwidth'
category\t'An HLO category or a type of framework op'
module\t'An HLO module, with its runs and its arguments'
scope\t'A name scope, in a tree'
source\t'A line of source code'
kernel\t'A GPU kernel with one launch shape'
event\t'An event name on any plane, with percentiles'
device\t'A device, with its busy and idle time'
host\t'A host'
iterator\t'A stage of a tf.data pipeline, in a tree, with the bottleneck'
function\t'A tf.function or a JAX function, with its traces and compilations'"
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l fail-above -d 'Fail if the time of any kind of step, or the mean period, grew by more than this; without steps, the busy time' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l fail-op-above -d 'Fail if any op\'s time grew by more than this' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l fail-memory-above -d 'Fail if the peak of an allocator or of the largest module grew by more than this' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l fail-work-above -d 'Fail if the FLOPs, bytes moved, collective bytes or kernels of a step or a module grew by more than this' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l host -d 'Only this host, by name or regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l device -d 'Only this device or plane, as in GPU:0, 0 or a regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l filter -d 'Only rows with a name in which this is found; (?i) ignores case' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l exclude -d 'No rows with a name in which this is found' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l time -d 'Only this time from the capture\'s start, as in 1.5s..2s, 500ms.. or ..2s' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l steps -d 'Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l step-marker -d 'Each event, module or op with a name in which this is found is a step' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l class -d 'The host\'s events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l threads -d 'Threads to use [default: one per core; at most eight per core]; the output is the same with any number' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l format -d 'The format of the report [default: as the name of -o ends, else text]' -r -f -a "text\t'For a terminal'
json\t'One object, with totals, rows and notes'
csv\t'The rows alone'
markdown\t'For a pull request or a wiki'"
complete -c xprof -n "__fish_xprof_using_subcommand diff" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l top -d 'Only the first N rows, or all [default: 20 in text, else all]' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l sort -d 'Sort by a column: numbers fall and text rises, unless :asc or :desc follows' -r
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l append -d 'Add BASE to the runs in that file, so that the gate knows how runs drift'
complete -c xprof -n "__fish_xprof_using_subcommand diff" -l force -d 'Replace a baseline that holds several runs'
complete -c xprof -n "__fish_xprof_using_subcommand diff" -s q -l quiet -d 'No notes and no progress bar on standard error'
complete -c xprof -n "__fish_xprof_using_subcommand diff" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand diff" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l duration -d 'How long to record [default: 2s; for a command or with --continuous, until the end]' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l delay -d 'Start after this time' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l attempts -d 'Try this often, until some target has data' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l wait -d 'Wait this long for servers that are still starting [default without a value: 5min]' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l timeout -d 'How long a reply may take after the end [default: 60s, or the duration if longer]' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l framework -d 'The profiler to use in a process that runs both frameworks [default: jax]' -r -f -a "jax\t'JAX\'s profiler'
tensorflow\t'TensorFlow\'s profiler'"
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l every -d 'Save a new run at each interval and print a line for it, until Ctrl-C or the job\'s end' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l keep -d 'Keep only the newest N runs; only files that this command wrote are deleted' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l count -d 'End after this many runs' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l host-tracer-level -d '0 is off, 1 your own marks, 2 also costly ops, 3 all' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l device-tracer-level -d '0 is off' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l python-tracer-level -d '1 records every Python call, which slows the job' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l advanced -d 'A setting of the device tracers, as in tpu_trace_mode=TRACE_COMPUTE; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l monitor-level -d '1 is brief, and 2 has more' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l polls -d 'Stop after this many reports' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l workers -d 'Have the target record these workers, which write to the log directory themselves' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l logdir -d 'The TensorBoard log directory [default: logs]' -r -f -a "(__fish_complete_directories)"
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l run -d 'The name of the run, or the start of the names of several [default: the time]' -r
complete -c xprof -n "__fish_xprof_using_subcommand capture" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l stop -d 'End the command once the duration has been recorded'
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l continuous -d 'Record without a break, in snapshots that the server writes to a shared disk [default --every: 1min]'
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l no-hlo -d 'Leave the HLO modules out'
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l monitor -d 'Print the server\'s Monitor report for each duration, until Ctrl-C'
complete -c xprof -n "__fish_xprof_using_subcommand capture" -l force -d 'Replace an earlier capture under the same name, or a continuous recording that a server was left with'
complete -c xprof -n "__fish_xprof_using_subcommand capture" -s q -l quiet -d 'No countdown, summary or notes'
complete -c xprof -n "__fish_xprof_using_subcommand capture" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand capture" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand export" -l logdir -d 'Write a run into this TensorBoard log directory' -r -f -a "(__fish_complete_directories)"
complete -c xprof -n "__fish_xprof_using_subcommand export" -l run -d 'The name of that run [default: the time of the capture]' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l format -d 'The format [default: as the name of -o ends]' -r -f -a "perfetto\t'Perfetto\'s protobuf (.pftrace)'
chrome\t'Chrome\'s trace JSON (trace.json)'
pprof\t'Time by scope, op and source line, for pprof (.pprof)'
folded\t'The same as folded stacks, for flame graphs (.folded)'
parquet\t'A row for each event, in a folder partitioned by host (.parquet)'
html\t'One offline page with findings, steps, ops, scopes, the roofline and memory (.html)'
xplane\t'A profile (.xplane.pb)'
json\t'The whole profile as JSON, for golden files (.xplane.json)'
pgle\t'Each instruction\'s cost, for XLA\'s latency-hiding scheduler (.pbtxt; binary under a name in .pb)'"
complete -c xprof -n "__fish_xprof_using_subcommand export" -l min-duration -d 'Only events that last at least this long, as in 10us' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l host -d 'Only this host, by name or regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l device -d 'Only this device or plane, as in GPU:0, 0 or a regex; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l filter -d 'Only rows with a name in which this is found; (?i) ignores case' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l exclude -d 'No rows with a name in which this is found' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l time -d 'Only this time from the capture\'s start, as in 1.5s..2s, 500ms.. or ..2s' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l steps -d 'Only these steps, both ends included, as in 10..20, 10.. or 10: by their numbers if they have any, else by index' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l step-marker -d 'Each event, module or op with a name in which this is found is a step' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l class -d 'The host\'s events with a name in which REGEX is found are of this class, as in input=load_batch; may be repeated' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -l threads -d 'Threads to use [default: one per core; at most eight per core]; the output is the same with any number' -r
complete -c xprof -n "__fish_xprof_using_subcommand export" -s o -l output -d 'Write to this file, atomically; its ending sets the format, and a last .gz or .zst compresses' -r -F
complete -c xprof -n "__fish_xprof_using_subcommand export" -l force -d 'Replace another profile, or other data in the Parquet folder; an input is never replaced'
complete -c xprof -n "__fish_xprof_using_subcommand export" -l fingerprints -d 'Start each PGLE name with its module\'s fingerprint, so that its cost applies to that module alone'
complete -c xprof -n "__fish_xprof_using_subcommand export" -s q -l quiet -d 'No notes and no progress bar on standard error'
complete -c xprof -n "__fish_xprof_using_subcommand export" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c xprof -n "__fish_xprof_using_subcommand export" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand completions" -s h -l help -d 'Print help'
complete -c xprof -n "__fish_xprof_using_subcommand completions" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand man" -l dir -d 'Write xprof.1, xprof-inspect.1 and so on into this folder' -r -f -a "(__fish_complete_directories)"
complete -c xprof -n "__fish_xprof_using_subcommand man" -s h -l help -d 'Print help'
complete -c xprof -n "__fish_xprof_using_subcommand man" -s V -l version -d 'Print version'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "inspect" -d 'Show what a profile holds, and which analyses it supports'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "devcaps" -d 'Show each device\'s capabilities and peaks, or correct them'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "op-stats" -d 'Show where the time went, by op or regrouped'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "step-events" -d 'Find the steps, and show where each one\'s time went'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "hlo-graph" -d 'Draw or print an HLO module with its measured times, or list the modules'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "memory" -d 'Show the peak of each allocator and module, and what was live then'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "diff" -d 'Compare runs and fail on a regression, or show a baseline\'s history'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "capture" -d 'Run a JAX or TensorFlow job and record it, or record one that is running'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "export" -d 'Write a profile, or a part of it, for TensorBoard, Perfetto, pprof, SQL or a browser'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "completions" -d 'Print the completion script for a shell'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "man" -d 'Print the man page, or write one for each command'
complete -c xprof -n "__fish_xprof_using_subcommand help; and not __fish_seen_subcommand_from inspect devcaps op-stats step-events hlo-graph memory diff capture export completions man help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
