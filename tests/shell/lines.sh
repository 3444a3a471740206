umask; touch key; mkdir folder; ls -ld key folder | cut -c1-10
ulimit -Sa | grep -v 'file locks'
ulimit -Ha | grep -v 'file locks'
nice; ionice; chrt -p $$ | cut -d: -f2; cat /proc/self/oom_score_adj
nproc; grep Cpus_allowed_list /proc/self/status
readlink /proc/self/ns/{net,mnt,user,uts,ipc}
id; grep -E '^(NoNewPrivs|CapEff|CapBnd|SigBlk|SigIgn)' /proc/self/status | sed -E '/SigIgn/s/[01][08](.{7})$/00\1/'  # posix_spawn has glibc's own two signals ignored
cut -d: -f1 /proc/net/dev
pwd; pwd -P; cd ../..; pwd
env | grep -Ev '^(PITASKS_|PYTHONUNBUFFERED=|GIT_TERMINAL_PROMPT=|_=|SHLVL=|OLDPWD=)' | sort
locale 2>/dev/null; printf 'é' | wc -m
printf 'b\nA\na\nB\n' | sort
date -d @0
ls /proc/self/fd
{ head -c 3000000 /dev/zero > big; } 2>/dev/null; echo $?; wc -c < big
seq 200000 > data; tee >(xz > data.xz) < data > /dev/null
seq 3 | tee >(sleep 0.4; wc -l > count) > /dev/null
exec > >(while read -r line; do /bin/echo "> $line"; done); seq 200; echo why; exit 1
exec 2> >(sleep 0.3; sed 's/^/E: /'); ls missing
diff <(seq 3) <(seq 2 4)
echo 1; echo 2 >&2; echo 3
yes | head -2; echo "${PIPESTATUS[@]}"
set -euo pipefail; false | true; echo unreached
trap 'echo bye' EXIT; exit 42
no-such-program
touch script; ./script
echo 'echo "$0" "$@"' > script; chmod +x script; ./script 'a b'
cat <<< "here"; cat; read -r line; echo $?
for i in 1 2 3; do (echo $i > $i.txt) & done; wait; cat *.txt
mkdir -p a/b; echo x > a/b/c; ln -s b/c a/link; tar cf - a | tar tf - | sort; cp -r a copy
git init -q . 2>/dev/null; echo x > f; git add f; git status --short; git write-tree; rm -rf .git
printf 'out: in\n\tcp in out\n' > Makefile; echo x > in; make; make
echo 'a b' | xargs -n1 -P2 touch; find . -type f | sort
mkfifo pipe; echo through > pipe & cat pipe; wait; rm pipe
printf '\xff\x00\r\033[1m'
greet world
timeout 0.1 sleep 5; echo $?
sh -c 'kill -INT $$'; echo $?
