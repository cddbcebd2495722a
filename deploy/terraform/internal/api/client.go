// Package api calls fabricmgr's REST API, and repeats a call only where that is safe.
package api

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

// Problem is an error as the server states it.
type Problem struct {
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
	// Repeated is true if an earlier attempt may have been carried out.
	Repeated   bool `json:"-"`
	retryAfter time.Duration
}

func (p *Problem) Error() string { return fmt.Sprintf("%s (%s)", p.Detail, p.Code) }

// Is reports whether err is a Problem with this code.
func Is(err error, code string) bool {
	var problem *Problem
	return errors.As(err, &problem) && problem.Code == code
}

// Client is safe for concurrent use.
type Client struct {
	base, token string
	http        *http.Client
	patience    time.Duration
}

// New makes a client that goes on trying a call for as long as patience.
func New(address, token, caFile string, patience time.Duration) (*Client, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, errors.New("the url must look like https://fabricmgr.example:8470")
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if caFile != "" {
		certificates, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fmt.Errorf("%s holds no certificate in PEM form", caFile)
		}
	}
	// The server answers a change when it has ended, which can take three of its device timeouts.
	client := &http.Client{Transport: transport, Timeout: 10 * time.Minute}
	return &Client{strings.TrimRight(address, "/") + "/api/v1", token, client, patience}, nil
}

// Request is one call. Every change carries an Idempotency-Key that stays the same through its attempts.
type Request struct {
	Method, Path string
	Query        url.Values
	Body         any
	IfMatch      string
	// Once marks a route that ignores the key, and would act twice if it were repeated after a lost answer.
	Once bool
}

// Path joins segments, each of which stays one segment whatever it holds.
func Path(segments ...string) string {
	var path strings.Builder
	for _, segment := range segments {
		path.WriteString("/" + url.PathEscape(segment))
	}
	return path.String()
}

// Get reads a path into reply.
func (c *Client) Get(ctx context.Context, path string, query url.Values, reply any) error {
	return c.Do(ctx, Request{Method: http.MethodGet, Path: path, Query: query}, reply)
}

// Do makes a call. The reply may be nil, a *string for the text as it is, or anything that JSON can fill.
func (c *Client) Do(ctx context.Context, request Request, reply any) error {
	key, until, repeated := rand.Text(), time.Now().Add(c.patience), false
	for wait := 200 * time.Millisecond; ; wait = min(2*wait, 10*time.Second) {
		body, err := c.send(ctx, request, key)
		if err == nil {
			return decode(body, reply)
		}
		pause := wait
		var problem *Problem
		if errors.As(err, &problem) {
			problem.Repeated, pause = repeated, max(wait, problem.retryAfter)
		}
		passing, unknown := judge(err)
		if unknown && request.Once {
			return fmt.Errorf("%w; it may have been carried out, so look before you try again", err)
		}
		if !passing || time.Now().Add(pause).After(until) {
			return err
		}
		repeated = repeated || unknown
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// judge says whether an error may pass, and whether the call may have been carried out in spite of it.
func judge(err error) (passing, unknown bool) {
	var problem *Problem
	var network *net.OpError
	var certificate *tls.CertificateVerificationError
	switch {
	case errors.As(err, &problem):
		lost := problem.Code == "database_unavailable" || (problem.Code == "" && problem.Status >= 500)
		busy := problem.Status == http.StatusTooManyRequests || problem.Status == http.StatusServiceUnavailable
		return lost || busy || problem.Code == "tenant_busy", lost
	case errors.As(err, &certificate):
		return false, false
	case errors.As(err, &network) && network.Op == "dial":
		return true, false
	}
	return true, true
}

func (c *Client) send(ctx context.Context, request Request, key string) ([]byte, error) {
	var payload []byte
	if request.Body != nil {
		var err error
		if payload, err = json.Marshal(request.Body); err != nil {
			return nil, err
		}
	}
	call, err := http.NewRequestWithContext(ctx, request.Method, c.base+request.Path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	call.URL.RawQuery = request.Query.Encode()
	call.Header.Set("Authorization", "Bearer "+c.token)
	call.Header.Set("Content-Type", "application/json")
	// With this header, net/http itself repeats a call whose connection breaks.
	if request.Method != http.MethodGet && !request.Once {
		call.Header.Set("Idempotency-Key", key)
	}
	if request.IfMatch != "" {
		call.Header.Set("If-Match", request.IfMatch)
	}
	response, err := c.http.Do(call)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode < 300 {
		return body, err
	}
	problem := &Problem{}
	if json.Unmarshal(body, problem) != nil || problem.Code == "" {
		problem = &Problem{Status: response.StatusCode, Detail: "Something other than fabricmgr answered " + response.Status}
	}
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	problem.retryAfter = time.Duration(seconds) * time.Second
	return nil, problem
}

func decode(body []byte, reply any) error {
	if text, ok := reply.(*string); ok {
		*text = string(body)
		return nil
	}
	if reply == nil || len(body) == 0 {
		return nil
	}
	return json.Unmarshal(body, reply)
}

// List reads every page of a list.
func List[T any](ctx context.Context, c *Client, path string, query url.Values) ([]T, error) {
	var all []T
	for {
		var page struct {
			Items []T    `json:"items"`
			Next  string `json:"next"`
		}
		if err := c.Get(ctx, path, query, &page); err != nil {
			return nil, err
		}
		if all = append(all, page.Items...); page.Next == "" {
			return all, nil
		}
		query.Set("cursor", page.Next)
	}
}

// Change makes a call that starts an operation, and returns once that has succeeded or cannot.
func (c *Client) Change(ctx context.Context, request Request) error {
	var operation struct {
		ID    string   `json:"id"`
		State string   `json:"state"`
		Error *Problem `json:"error"`
	}
	err := c.Do(ctx, request, &operation)
	for err == nil && operation.State == "running" {
		select {
		case <-ctx.Done():
			return fmt.Errorf("operation %s goes on, and the next plan will show its outcome: %w", operation.ID, ctx.Err())
		case <-time.After(300 * time.Millisecond):
			err = c.Get(ctx, Path("operations", operation.ID), nil, &operation)
		}
	}
	if err == nil && operation.Error != nil {
		return fmt.Errorf("operation %s is %s: %w", operation.ID, operation.State, operation.Error)
	}
	return err
}
