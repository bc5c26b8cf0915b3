//! Mosquitto and paho-mqtt.
