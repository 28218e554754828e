# A Module's Job. $1 is plan, apply or destroy. If $2 is not empty, only a plan whose text has that digest is applied.
# The termination message begins with a line that says how it ended.
step=$1 approved=$2 work=/tmp/setpoint running= stopping=
export HOME=$work/home TF_DATA_DIR=$work/data TF_IN_AUTOMATION=1 TF_INPUT=0

# Takes the words of Secrets out of its input.
hide() {
  awk 'BEGIN { while ((getline word <"/inputs/hidden") > 0) words[count++] = word "" }
    {
      line = $0
      for (i = 0; i < count; i++) {
        clean = ""
        while (at = index(line, words[i])) {
          clean = clean substr(line, 1, at - 1) "***"
          line = substr(line, at + length(words[i]))
        }
        line = clean line
      }
      print line
      fflush()
    }'
}

# Ends with the exit code $1, the first line $2, and the file $3 as details.
end() {
  { echo "$2"; hide <"$3" | head -c 3500; } >/dev/termination-log
  exec 3>&-
  # A process that tofu has left behind may keep the log open for ever.
  { sleep 2; kill $logging; } &
  wait $logging
  exit "$1"
}

fail() {
  [ -s $work/errors ] || echo "tofu ended with the code $code" >$work/errors
  end 1 failed $work/errors
}

# Runs a program to its end. A request to stop is passed on, so that tofu can store the state and free the lock.
run() {
  [ -z "$stopping" ] || { echo "the pod was stopped" >$work/errors; fail; }
  "$@" 2>$work/errors &
  running=$!
  until wait $running; code=$?; ! kill -0 $running 2>/dev/null; do :; done
  running=
  cat $work/errors >&3
  return $code
}

for tool in tofu awk cat head mkdir mkfifo sed sha256sum sleep tar; do
  command -v $tool >/dev/null || { printf 'failed\nthe image has no %s\n' $tool >/dev/termination-log; exit 1; }
done
trap 'stopping=1; [ -z "$running" ] || kill $running' TERM INT
mkdir -p "$HOME" && mkfifo $work/log && cd $work || exit
hide <$work/log &
logging=$!
exec 3>$work/log

run tar -xzf /inputs/module.tar.gz && cd -P root || fail
run tofu init -no-color >&3 || fail
[ "$step" = destroy ] && goal=-destroy || goal=
run tofu plan $goal -no-color -detailed-exitcode -lock-timeout=10s -var-file=/inputs/variables.json -out=$work/plan >&3
case $code in
  0) end 0 unchanged /dev/null ;;
  2) ;;
  *) fail ;;
esac

run tofu show -no-color $work/plan >$work/text || fail
digest=$(sha256sum <$work/text | head -c 64)
sed -n -e '/^Plan: /p' $work/text >$work/changes
sed -n -e '/^OpenTofu will perform/,$s/^  # \([^(]\)/\1/p' $work/text >>$work/changes
if [ "$step" = plan ] || [ "${approved:-$digest}" != "$digest" ]; then
  end 0 "planned $digest" $work/changes
fi

run tofu apply -no-color -lock-timeout=10s $work/plan >&3 && end 0 applied $work/changes
# A state that tofu could not store would be lost with the pod.
for pause in 1 2 4 8 15 30 60 120; do
  [ -f errored.tfstate ] && sleep $pause && ! tofu state push -lock=false errored.tfstate >&3 2>&3 || break
done
fail
