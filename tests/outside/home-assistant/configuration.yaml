# The test adds `http:`, and takes automations.yaml from docs/home-assistant.md.
homeassistant: { name: test, latitude: 0, longitude: 0, elevation: 0, unit_system: metric, time_zone: UTC, country: IE }
api:
webhook:
event:
persistent_notification:
automation: !include automations.yaml
