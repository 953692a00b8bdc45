name: etcd-health
description: Fail unless every member of etcd is healthy.

params:
  etcd_endpoints: {type: list, default: ["https://127.0.0.1:2379"]}
  etcd_cacert: {type: string, default: ""}
  etcd_cert: {type: string, default: ""}
  etcd_key: {type: string, default: ""}
  attempts: {type: int, default: 1, description: "How often to look, two seconds apart."}
  except: {type: list, default: [], description: The name and the addresses of a node whose member may be down.}

steps:
  - id: healthy
    action: etcd.health
    with:
      all: true
      except: "{{ params.except }}"
      etcd:
        endpoints: "{{ params.etcd_endpoints }}"
        cacert: "{{ params.etcd_cacert }}"
        cert: "{{ params.etcd_cert }}"
        key: "{{ params.etcd_key }}"
    retry: {attempts: "{{ params.attempts }}", delay: 2s}

outputs:
  version: "{{ steps.healthy.output.version }}"
