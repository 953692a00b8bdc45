# nodesaga run workflows/examples/countdown.yaml
# Kill it however you like, and give the same command again: no item starts its sleep afresh.
name: countdown
description: Sleep through a list, two items at a time, and then write down where that happened.

params:
  each: {type: duration, default: 3s}
  report: {type: string, default: countdown.txt}

steps:
  - id: tick
    for_each: [five, four, three, two, one]
    pace: {parallel: 2}
    action: sleep
    with: {for: "{{ params.each }}"}
  - id: report
    action: file.write
    with:
      path: "{{ params.report }}"
      content: |
        Run {{ run.id }} counted {{ steps.tick.output | length }} items on {{ host.name }}.
