# Example alerting rules. They expect a scrape job named quotamark: see docs/alerts.md.
groups:
  - name: quotamark
    rules:
      - alert: QuotaForecastToRunOut
        expr: quotamark_quota_runs_out_timestamp_seconds - time()
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.api }}: {{ $labels.quota }} runs out in about {{ $value | humanizeDuration }}"

      # The peak covers 15 minutes, so holding for longer takes more than one spike.
      - alert: QuotaNearLimit
        expr: quotamark_quota_peak_ratio >= 0.9
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.api }}: {{ $labels.quota }} is at {{ $value | humanizePercentage }} of its limit"

      - alert: CallsKeepBeingRefused
        expr: >
          rate(quotamark_calls_total{outcome="refused"}[2m]) > 0
          and on (api) quotamark_incidents_open
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.api }} has been refusing calls for five minutes"

      # Name your own client here, or match a team.
      - alert: CheckoutIsBeingRefused
        expr: time() - quotamark_client_last_refusal_timestamp_seconds{client="checkout"} < 300
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.api }} is refusing {{ $labels.client }}"

      - alert: DailyQuotaOrCreditUsedUp
        expr: quotamark_incidents_open{kind=~"daily|billing"}
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.api }} is refusing calls ({{ $labels.kind }}), and a short wait will not help"

      # quotamark cannot report these two itself.
      - alert: QuotamarkDown
        expr: up{job="quotamark"} == 0 or absent(up{job="quotamark"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: quotamark does not answer

      - alert: QuotamarkChannelFailing
        expr: quotamark_channel_failing == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "quotamark cannot reach the channel {{ $labels.channel }}"
