package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestOnlySafeCallsAreRepeated(t *testing.T) {
	for name, each := range map[string]struct {
		status int
		body   string
		once   bool
		calls  int
	}{
		"a busy tenant":                 {409, `{"status":409,"code":"tenant_busy"}`, false, 2},
		"a proxy's error":               {504, `<html>`, false, 2},
		"a proxy's error, with no key":  {504, `<html>`, true, 1},
		"a full share, with no key":     {429, `{"status":429,"code":"rate_limited"}`, true, 2},
		"a lost database, with no key":  {503, `{"status":503,"code":"database_unavailable"}`, true, 1},
		"a refusal":                     {409, `{"status":409,"code":"no_capacity"}`, false, 1},
		"an operation that rolled back": {502, `{"status":502,"code":"device_failed"}`, false, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var keys []string
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if keys = append(keys, r.Header.Get("Idempotency-Key")); len(keys) == 1 {
					w.WriteHeader(each.status)
					_, _ = io.WriteString(w, each.body)
				}
			}))
			defer server.Close()
			client, err := New(server.URL, "token", "", time.Minute)
			if err != nil {
				t.Fatal(err)
			}
			err = client.Do(t.Context(), Request{Method: http.MethodPost, Path: "/x", Once: each.once}, nil)
			if len(keys) != each.calls || (err == nil) != (each.calls == 2) || keys[0] != keys[len(keys)-1] {
				t.Fatalf("keys %q, error %v", keys, err)
			}
		})
	}
}

func TestAnUnknownCertificateIsRefused(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the token was sent to a server that was not verified")
	}))
	defer server.Close()
	client, _ := New(server.URL, "token", "", time.Minute)
	if err := client.Get(t.Context(), "/whoami", nil, nil); err == nil {
		t.Fatal("no error")
	}
}
