name: rollout-version
description: Give the version that a publication such as stable or stable-1.34 stands for.

params:
  version: {type: string, description: A version stands for itself.}
  server_version: {type: string, default: "", description: It tells RKE2 and k3s from Kubernetes.}
  publications: {type: string}
  channels: {type: string, default: ""}

exit_codes: {VERSION_NOT_RESOLVED: 161}
exit_code: VERSION_NOT_RESOLVED

steps:
  - id: wanted
    action: set
    with:
      is_literal: "{{ params.version | split('.') | length >= 3 }}"
      distribution: "{{ 'rke2' if '+rke2' in params.server_version else 'k3s' if '+k3s' in params.server_version else '' }}"
      minor: "{{ params.version | replace('stable-', '') | trim('v') if '.' in params.version and 'latest' not in params.version and '/' not in params.version else '' }}"

  - id: publication
    when: not steps.wanted.output.is_literal
    action: http.get
    with:
      url: >-
        {{ (params.channels or 'https://update.' ~ steps.wanted.output.distribution ~ '.io/v1-release/channels') if steps.wanted.output.distribution
           else params.publications ~ ('/' if '/' in params.version else '/release/')
                ~ ('stable-' ~ steps.wanted.output.minor if steps.wanted.output.minor else params.version) ~ '.txt' }}
    retry: {attempts: 3}

  - id: version
    action: set
    with:
      is: >-
        {{ 'v' ~ (params.version if steps.wanted.output.is_literal
           else steps.publication.output.body if not steps.wanted.output.distribution
           else (steps.publication.output.json.data
                 | selectattr('id', 'eq', 'v' ~ steps.wanted.output.minor if steps.wanted.output.minor else params.version) | first).latest
           ) | trim | trim('v') }}

outputs:
  is: "{{ steps.version.output.is }}"
