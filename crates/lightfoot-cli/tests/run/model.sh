# shellcheck shell=bash disable=SC2015,SC2016,SC2086,SC2154,SC2164
# A state is a directory in ~/states. `view` is what a run should see, and `real` what the tree should have. Each entry of
# `past` and `undone` is a pair of those two, to go back to.
RANDOM=$seed
mkdir ~/states d; echo a >a; echo b >b; echo c >d/c; cp -a . ~/states/0
view=0 real=0 states=0 name=first keep=$((seed % 2))h past=() undone=()
declare -A view_at=()
contents='find . -mindepth 1 -printf "%p %y %m %l\n" -type f -exec cksum {} + | sort'
lf() { lightfoot "$1" --name $name "${@:2}"; }
trap 'lf stop 2>/dev/null || true' EXIT
of() { (cd ~/states/"$1" && sh -c "$contents"); }

# Sets `edits` to a few commands. RANDOM would not move on in a subshell.
pick() {
    local paths=(a b e d d/c d/f e/g) one other
    edits=
    for _ in 1 2 3; do
        one=${paths[RANDOM % 7]} other=${paths[RANDOM % 7]}
        local all=("echo $RANDOM >$one" "echo $RANDOM >>$one" "echo $RANDOM >>$one" "rm -r $one" "mkdir $one" "mv -T $one $other"
            "chmod 7$((RANDOM % 8))0 $one" "truncate -s $((RANDOM % 9)) $one" "cp -rT $one $other" "ln -sT x $one")
        edits+="{ ${all[RANDOM % 10]}; } 2>/dev/null; "
    done
    edits+=true
    # Each edit has to be an event. Nothing is added to those that are, so that a change which is not counted shows.
    cp -a ~/states/$view ~/trial; (cd ~/trial; sh -c "$edits")
    [ "$(cd ~/trial; sh -c "$contents")" != "$(of $view)" ] || edits+="; echo $RANDOM >>count"
    rm -r ~/trial
}
change() { past+=("$view $real"); undone=(); view=$1 real=$2; }
edit() { cp -a ~/states/$view ~/states/$((++states)); (cd ~/states/$states; sh -c "$edits"); change $states $real; }
newest() { lf log -n1 | awk '{ print $1 }'; }
applied() { view_at=(); }

for step in $(seq 30); do
    action=$((RANDOM % 12)); echo "step $step: $action"
    case $action in
    0 | 1 | 2) pick; edit; lf run --keep $keep -- sh -c "$edits" ;;
    3) pick; edit; first=$edits; pick; edit; lf run --keep $keep -- sh -c "$first; lightfoot checkpoint; $edits" ;;
    4) # The server is killed after the edits, and before it has made their checkpoint.
        pick; edit; lf stop; rm -f ~/ready
        lightfoot run --name $name -- sh -c "$edits; touch ~/ready; exec sleep 100" &
        soon test -e ~/ready; kill -9 "$(pgrep -P $! -x lightfoot)" $!; wait $! || true ;;
    5 | 6) if ((${#past[@]})); then
            lf undo; undone+=("$view $real"); former=$real; read -r view real <<<"${past[-1]}"; unset 'past[-1]'
            [ "$former" = "$real" ] || applied
        fi ;;
    7) if ((${#undone[@]})); then
            lf redo; past+=("$view $real"); former=$real; read -r view real <<<"${undone[-1]}"; unset 'undone[-1]'
            [ "$former" = "$real" ] || applied
        else exits 2 lf redo; fi ;;
    8) if [ "$(of $view)" != "$(of $real)" ]; then
            if ((RANDOM % 2)); then lf discard; change $real $real; else
                # An apply that is killed is finished by the next.
                ((RANDOM % 2)) && stop KILL renameat2 1 lightfoot apply --name $name || true
                lf apply; change $view $view; applied
            fi
        fi ;;
    9 | 10 | 11) numbers=("${!view_at[@]}")
        if ((${#numbers[@]})); then
            number=${numbers[RANDOM % ${#numbers[@]}]}; state=${view_at[$number]}
            if ((action == 11)); then
                lf branch "b$step" "$number"; lf stop; name=b$step view=$state past=() undone=() view_at=()
            elif [ "$(of "$state")" != "$(of $view)" ]; then lf restore "$number"; change "$state" $real; fi
        fi ;;
    esac
    same "$(lf run --keep $keep -- sh -c "$contents" 2>/dev/null)" "$(of $view)"
    same "$(sh -c "$contents")" "$(of $real)"
    [ -z "$(newest)" ] || view_at[$(newest)]=$view
done
