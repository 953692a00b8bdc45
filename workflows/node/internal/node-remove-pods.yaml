name: node-remove-pods
description: Remove every pod from a Linux node whose kubelet has been stopped.
os: linux
lock: node

params:
  embedded_runtime: {type: bool, default: false, description: "That of RKE2 and k3s, which has stopped with their service."}
  socket: {type: string, default: /run/containerd/containerd.sock, description: Empty if no runtime runs.}
  clients: {type: list, default: [crictl, ctr]}
  timeout: {type: duration, default: 5m, description: For each attempt.}

exit_codes: {NO_RUNTIME_CLIENT: 110, PODS_STILL_RUN: 113}

steps:
  - id: client
    when: params.socket and not params.embedded_runtime
    action: program.find
    with: {names: "{{ params.clients }}"}
    exit_code: NO_RUNTIME_CLIENT

  - id: ctr
    when: steps.client.output and 'ctr' in params.clients and 'containerd' in params.socket
    action: program.find
    with: {names: [ctr], if_present: true}

  # A CNI plugin may need a pod on the host's network to give an address back: its own agent, kube-proxy or the API server.
  # `rmp --all` alone would remove those at the same time as the others.
  - id: with_crictl
    when: steps.client.output and steps.client.output.name == 'crictl'
    action: shell
    with:
      env: {CONTAINER_RUNTIME_ENDPOINT: "unix://{{ params.socket }}"}
      script: |
        set -euf
        crictl() { command crictl --timeout 1m "$@"; }
        pods=$(crictl pods --quiet) first=
        for pod in $pods; do
          crictl inspectp --quiet --output json "$pod" | grep -q '"network": *"NODE"' || first="$first $pod"
        done
        [ -z "$first" ] || crictl rmp --force $first
        crictl rmp --all --force
    timeout: &timeout "{{ params.timeout }}"
    retry: {attempts: 3, delay: 2s}
    continue_on_error: true

  - id: has_a_fall_back
    when: steps.with_crictl.state == 'failed'
    action: assert
    with:
      that: steps.ctr.output and steps.ctr.output.name
      message: "{{ steps.with_crictl.error }}; there is no ctr to do without the CNI plugin, so mend that, or reboot"
    exit_code: ERR_CRICTL_OPERATION_ERROR

  # It asks no CNI plugin. Listed and removed in one attempt, since a list from before a reboot names tasks that are gone.
  - id: with_ctr
    when: steps.client.output and steps.with_crictl.state != 'succeeded'
    action: shell
    with:
      env: {CONTAINERD_ADDRESS: "{{ params.socket }}", CONTAINERD_NAMESPACE: k8s.io}
      script: |
        set -euf
        tasks=$(ctr tasks list --quiet)
        # containerd also deletes a task when it sees it die, so "not found" is no failure here.
        [ -z "$tasks" ] || ctr tasks delete --force $tasks || [ -z "$(ctr tasks list --quiet)" ]
        containers=$(ctr containers list --quiet)
        [ -z "$containers" ] || ctr containers delete $containers
        # From version 2 on it would bring the pods back from these. The command exits 0 whatever happens.
        sandboxes() { ctr sandboxes list 2>/dev/null | sed '1d; s/[[:space:]].*//'; }
        [ -z "$(sandboxes)" ] || ctr sandboxes rm --force $(sandboxes)
        [ -z "$(sandboxes)" ]
    timeout: *timeout
    retry: &retry {attempts: 5, delay: 1s, factor: 2}
    exit_code: ERR_CTR_OPERATION_ERROR

  # Their own killall scripts miss a data-dir that is set in config.yaml, and older ones can delete a volume's data.
  # When containerd is back it finds the pods dead, as after a reboot.
  - id: kill
    when: params.embedded_runtime
    action: shell
    with:
      env: {SOCKET: "{{ params.socket }}"}
      script: |
        set -eu
        pids() { cut -d/ -f3; }
        for pid in $(grep -ls ':/kubepods' /proc/[0-9]*/cgroup | pids); do kill -KILL "$pid" || true; done
        for pid in $(grep -ls '^containerd-shim' /proc/[0-9]*/comm | pids); do
          ! grep -qsaF "$SOCKET" "/proc/$pid/cmdline" || kill -KILL "$pid" || true
        done
    timeout: *timeout

  # A client that was given the wrong runtime finds no pod, and calls that a success.
  - id: none_is_left
    action: shell
    with:
      script: |
        left=$(grep -ls ':/kubepods' /proc/[0-9]*/cgroup | sed 's/cgroup$/comm/' | xargs -r cat 2>/dev/null | sort -u | xargs -r)
        [ -z "$left" ] || { echo "these still run in pods: $left; is the runtime's socket the right one?" >&2; exit 1; }
    retry: *retry
    exit_code: PODS_STILL_RUN
