# Reads one script in base64 from each line of the second serial port, and
# answers with a line of its exit code and its output in base64.
exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
echo ready
while read -r script; do
  echo "$script" | base64 -d >/run/agent.script
  sh -e /run/agent.script </dev/null >/run/agent.output 2>&1
  echo "$? $(base64 -w0 /run/agent.output)"
  rm /run/agent.output
done
