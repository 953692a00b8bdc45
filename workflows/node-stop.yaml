name: node-stop
description: Stop a node's services, and the static and DaemonSet pods that outlive its kubelet.
lock: node

params:
  services: {type: list, description: As node-inspect gives them.}
  runtime_sockets: {type: list, default: [/run/crio/crio.sock, /run/cri-dockerd.sock, /run/containerd/containerd.sock]}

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
        SOCKETS: "{{ params.runtime_sockets | join(' ') }}"
        CONTAINERD_NAMESPACE: k8s.io
      script: |
        set -euf
        has() { command -v "$1" >/dev/null; }
        # sudo may leave out the folders that RKE2 and k3s are installed in.
        PATH=$PATH:/usr/local/bin:/opt/rke2/bin:/opt/bin
        # These two have a runtime of their own, and a script that ends its containers.
        for distribution in rke2 k3s; do
          case $SERVICES in *" $distribution"*) exec $distribution-killall.sh ;; esac
        done
        for socket in $SOCKETS ''; do [ ! -S "$socket" ] || break; done
        # After a reboot nothing has started the runtime, and so no pod runs.
        [ -n "$socket" ] || exit 0
        ! has crictl || exec crictl --runtime-endpoint "unix://$socket" --timeout 1m rmp --all --force
        export CONTAINERD_ADDRESS="$socket"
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
