limits: {cpu: 0.5, memory: 1Gi}
hosts: [a.example.com, b.example.com]
numbers: [1.0, 1.10, 010, 1e3, -0, 9007199254740993]
switches: [on, "on", no, ~]
texts: ["Grüße ✓", "$${cluster.name}", "${other}", "{{ .Values }}", "two\nlines", ""]
empty: {list: [], mapping: {}}
