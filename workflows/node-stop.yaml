name: node-stop
description: Stop a node's services, and the static and DaemonSet pods that outlive its kubelet.
lock: node

params:
  services: {type: list, description: As node-inspect gives them.}
  runtime_socket: {type: string, default: /run/containerd/containerd.sock}

exit_codes: {NODE_STOP_FAILED: 157}
exit_code: NODE_STOP_FAILED

steps:
  - id: stop
    for_each: params.services
    action: service.stop
    with: {name: "{{ item.name }}", kill_after: 2m}

  - id: remove_pods
    when: host.os == 'linux'
    action: shell
    with:
      env:
        SERVICES: " {{ params.services | map(attribute='name') | join(' ') }}"
        CONTAINERD_ADDRESS: "{{ params.runtime_socket }}"
        CONTAINERD_NAMESPACE: k8s.io
      script: |
        set -euf
        has() { command -v "$1" >/dev/null; }
        # These two have a runtime of their own, and a script that ends its containers.
        for distribution in rke2 k3s; do
          case $SERVICES in *" $distribution"*) ! has $distribution-killall.sh || exec $distribution-killall.sh ;; esac
        done
        [ -S "$CONTAINERD_ADDRESS" ] || exit 0
        ! has crictl || exec crictl --runtime-endpoint "unix://$CONTAINERD_ADDRESS" --timeout 1m rmp --all --force
        for task in $(ctr tasks list --quiet); do ctr tasks delete --force "$task" || true; done
        containers=$(ctr containers list --quiet)
        [ -z "$containers" ] || ctr containers delete $containers
    retry: &retry {attempts: 5, delay: 1s, factor: 2}

  - id: crictl
    when: host.os == 'windows'
    action: program.find
    with: {names: [crictl], if_present: true}

  - id: remove_windows_pods
    when: host.os == 'windows' and steps.crictl.output.name
    action: exec
    with: {command: [crictl, --runtime-endpoint, "npipe:////./pipe/containerd-containerd", --timeout, 1m, rmp, --all, --force]}
    retry: *retry
