name: windows-hns-ipv6
description: >-
  Restart hns if its management address is not the node's IPv6 address. HNS picks that address when
  it starts, and at boot it can start before DHCP has answered.
os: windows
lock: node
exit_code: WINDOWS_CSE_ERROR_START_NODE_RESET_SCRIPT_TASK

params:
  timeout: {type: duration, default: 5m, description: How long to wait for DHCP.}

steps:
  # After a reboot HNS picks again, so nothing that was seen before it counts.
  - id: dhcp
    description: wait for an IPv6 address from DHCP
    action: network.wait_for_dhcp_ipv6
    timeout: "{{ params.timeout }}"
    after_reboot: start_over

  - id: before
    description: read the management address
    action: hns.networks
    retry: {attempts: 30, delay: 1s}

  - id: restart_hns
    description: restart hns if that is another, or there is none
    when: steps.before.output.management_ipv6 | default([none], true) | reject('in', steps.dhcp.output.addresses) | list
    action: service.restart
    with: {name: hns}

  - id: verify
    description: and verify that it has picked the right one
    when: steps.restart_hns.state != 'skipped'
    action: hns.networks
    until: not (output.management_ipv6 | reject('in', steps.dhcp.output.addresses) | list)
    retry: {attempts: 10, delay: 100ms, factor: 2, max_delay: 5s}
